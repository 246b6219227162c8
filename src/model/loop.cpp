// Loop and Scan. The host runs each round, unless the body is steady.
#include <algorithm>

#include "model/control.h"
#include "model/steady_body.h"

namespace lw::model {
namespace {

// A loop's types are those of its first round, then what the first two have in common, and seldom anything wider.
constexpr int kRehearsedRounds = 2;

// The host launches fewer rounds than this sooner than it builds their graph.
constexpr int64_t kFewestRoundsOnDevice = 16;

class LoopRun {
 public:
  LoopRun(Walker& walker, const Loop& loop, Task& task)
      : walker_(walker), loop_(loop), task_(task), trails_(loop.stacked.size()) {
    for (size_t i = 0; i < loop.states; ++i) state_.emplace_back(std::move(task.inputs[2 + i])).type.contents.reset();
  }

  std::optional<Values> run() && {
    if (!std::ranges::all_of(scanned(), [](const Value& whole) { return whole.type.shape.has_value(); }))
      return std::nullopt;
    const std::optional<int64_t> most = scans() ? common_length() : given(0, "trip count", INT64_MAX);
    rounds_ = most.value_or(kRehearsedRounds);
    std::optional<int64_t> goes_on = given(1, "condition", 1);
    const int64_t last = walker_.has_data() ? rounds_ : std::min<int64_t>(rounds_, kRehearsedRounds);
    while (done_ < last && goes_on != 0) {
      walker_.check_patience();
      // A state may settle on its shape in the first round.
      if (walker_.has_data() && done_ < kRehearsedRounds) {
        if (const std::optional<bool> again = run_on_device()) {
          goes_on = *again;
          continue;
        }
      }
      std::optional<Values> results = walker_.run_body(*loop_.subgraph.body, arguments());
      if (!results) return std::nullopt;
      if (!scans()) {
        const std::optional<int64_t> again = scalar(walker_, task_, results->front(), "body's condition");
        goes_on = goes_on ? again : std::nullopt;
      }
      end_round(std::span(*results).subspan(scans() ? 0 : 1));
      ++done_;
    }
    if (!walker_.has_data() && walker_.has_shapes()) {
      const bool runs_them_all = most && goes_on > 0 && rounds_ != INT64_MAX;
      if (runs_them_all) done_ = rounds_;
      if (!is_steady_ || (!runs_them_all && !trails_.empty())) {
        if (!walker_.rehearsal().may_guess) return std::nullopt;
        walker_.rehearsal().doubt(Rehearsal::Sizes::Guessed);
      }
    }
    return finish();
  }

 private:
  // What the rounds give for one output that is stacked.
  struct Trail {
    ValueType type;
    Tensor like;
    Stored rounds;             // along a first axis, with room to spare
    bool is_in_place = false;  // they lie as the output has them instead
  };

  bool scans() const { return !loop_.scanned.empty(); }
  std::span<const Value> scanned() const {
    return std::span(task_.inputs).subspan(2 + loop_.states, loop_.scanned.size());
  }

  std::optional<int64_t> given(size_t input, std::string_view role, int64_t otherwise) const {
    return task_.stage.inputs[input] ? scalar(walker_, task_, task_.inputs[input], role) : otherwise;
  }

  size_t to_axis(int64_t axis, size_t rank) const {
    const auto position = static_cast<size_t>(axis < 0 ? axis + static_cast<int64_t>(rank) : axis);
    if (position >= rank) refuse(walker_, task_, text("axis {} is out of range for rank {}", axis, rank));
    return position;
  }

  std::optional<int64_t> common_length() const {
    std::optional<int64_t> length;
    for (size_t i = 0; walker_.has_shapes() && i < loop_.scanned.size(); ++i) {
      const Shape& shape = scanned()[i].tensor().shape;
      const int64_t own = shape[to_axis(loop_.scanned[i].axis, shape.size())];
      if (std::exchange(length, own).value_or(own) != own)
        refuse(walker_, task_, "its scanned inputs differ in length");
    }
    return length;
  }

  Value slice_of(const Value& whole, const Loop::Sequence& sequence) const {
    std::vector<Dim> dims = whole.type.shape.value_or(std::vector<Dim>());
    const auto axis = static_cast<ptrdiff_t>(to_axis(sequence.axis, dims.size()));
    dims.erase(dims.begin() + axis);
    Value slice{{whole.type.dtype, dims}};
    if (!walker_.has_shapes() || rounds_ == 0) return slice;
    const int64_t entry = sequence.is_reversed ? rounds_ - 1 - done_ : done_;
    slice.storage = walker_.has_data() ? walker_.workspace().take(whole.storage, axis, entry, 1)
                                       : stored({whole.type.dtype, whole.tensor().shape});
    slice.storage->host_copy.reset();
    Shape& shape = slice.storage->tensor.shape;
    shape.erase(shape.begin() + axis);
    return slice;
  }

  // Where each round's entry lies in a tensor with `count` of them along `axis`.
  static Rounds::Sequence entries_of(const Tensor& whole, size_t axis, bool is_reversed) {
    const int64_t count = whole.shape[axis];
    const auto height = static_cast<size_t>(std::max<int64_t>(element_count(std::span(whole.shape).first(axis)), 1));
    const auto width = static_cast<ptrdiff_t>(whole.bytes() / height) / count;
    return {.start = static_cast<std::byte*>(whole.data) + (is_reversed ? (count - 1) * width : 0),
            .step = is_reversed ? -width : width,
            .height = height,
            .pitch = static_cast<size_t>(count * width)};
  }

  static bool is_on_device(const Tensor& tensor) { return tensor.memory == Memory::Device || tensor.count() == 0; }

  // Gives the trails device memory for the rounds up to `rounds.end`.
  bool make_room_in_trails(const SteadyBody& body, Rounds& rounds) {
    Workspace& workspace = walker_.workspace();
    for (size_t i = 0; i < trails_.size(); ++i) {
      const SteadyBody::Result& result = body.results()[state_.size() + i];
      const Tensor& like = body.like(result);
      Trail& trail = trails_[i];
      if (done_ > 0 && (like.dtype != trail.like.dtype || like.shape != trail.like.shape)) return false;
      const bool is_in_place = scans() && (done_ == 0 || trail.is_in_place);
      const size_t axis = is_in_place ? to_axis(loop_.stacked[i].axis, like.shape.size() + 1) : 0;
      if (!trail.rounds || trail.rounds->tensor.shape[axis] < rounds.end || !is_on_device(trail.rounds->tensor)) {
        Shape shape = like.shape;
        shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), rounds.end);
        const Stored larger = workspace.allocate(Memory::Device, like.dtype, shape);
        if (!is_on_device(larger->tensor)) return false;
        if (done_ > 0) workspace.put(*larger, 0, 0, *workspace.take(trail.rounds, 0, 0, done_));
        trail = {result.type, like, larger, is_in_place};
      }
      rounds.stacked.push_back(entries_of(trail.rounds->tensor, axis, is_in_place && loop_.stacked[i].is_reversed));
      rounds.stacked.back().port = result.port.value();
    }
    return true;
  }

  // Runs as many rounds as the device will take by itself. Gives whether the loop goes on, or nothing if it took none.
  std::optional<bool> run_on_device() {
    Workspace& workspace = walker_.workspace();
    if (scans() && rounds_ < kFewestRoundsOnDevice) return std::nullopt;
    const std::optional<SteadyBody> body = SteadyBody::find(walker_, loop_, arguments());
    if (!body) return std::nullopt;
    Rounds all = body->rounds();
    if (!all.condition && rounds_ < kFewestRoundsOnDevice) return std::nullopt;
    all.must_be_cheap = !all.condition || !workspace.is_alone();
    // On a caller's stream, the host needs to know of the rounds only to give the trails their length.
    const bool is_followed = !workspace.is_on_callers_stream() || (all.condition && !trails_.empty());
    if (is_followed) all.should_stop = [this] { return walker_.is_to_stop(); };
    for (size_t i = 0; i < loop_.scanned.size(); ++i) {
      const Stored& whole = scanned()[i].storage;
      workspace.keep_on_device(whole);
      if (!is_on_device(whole->tensor)) return std::nullopt;
      const size_t axis = to_axis(loop_.scanned[i].axis, whole->tensor.shape.size());
      for (const size_t port : body->ports_of(state_.size() + i))
        all.scanned.emplace_back(entries_of(whole->tensor, axis, loop_.scanned[i].is_reversed)).port = port;
    }

    std::optional<bool> goes_on;
    while (done_ < rounds_ && goes_on != false) {
      walker_.check_patience();
      Rounds rounds = all;
      rounds.first = done_;
      // Trails grow by doubling, unless all the rounds are sure to come.
      const bool may_end_early = is_followed && !scans() && !trails_.empty();
      rounds.end = may_end_early ? std::min(rounds_, 2 * done_ + 4 * kFewestRoundsOnDevice) : rounds_;
      const std::optional<RoundsRun> run =
          make_room_in_trails(*body, rounds) ? body->run(walker_, arguments(), rounds, state_) : std::nullopt;
      if (!run) break;
      done_ = is_followed ? run->end : rounds_;
      goes_on = run->goes_on;
    }
    return goes_on;
  }

  Values arguments() const {
    Values values;
    if (!scans()) {
      constexpr int64_t kTrue = 1;
      values = {constant_value(integer_tensor(DType::Int64, Shape(loop_.counter_ranks[0], 1), {&done_, 1})),
                constant_value(integer_tensor(DType::Bool, Shape(loop_.counter_ranks[1], 1), {&kTrue, 1}))};
      // So the host need not wait for a condition that is only passed on.
      values[1].type.contents = onnx::fixed_dims({kTrue});
      if (!walker_.has_data()) values[0].storage = stored({DType::Int64, values[0].tensor().shape});
    }
    values.insert(values.end(), state_.begin(), state_.end());
    for (size_t i = 0; i < loop_.scanned.size(); ++i) values.push_back(slice_of(scanned()[i], loop_.scanned[i]));
    return with_captures(std::move(values), loop_.subgraph, task_);
  }

  void end_round(std::span<Value> results) {
    for (size_t i = 0; i < state_.size(); ++i) {
      Value& result = results[i];
      result.type = walker_.symbols().widened(state_[i].type, result.type);
      if (!walker_.has_data() && walker_.has_shapes()) {
        is_steady_ = is_steady_ && result.tensor().shape == state_[i].tensor().shape;
        result.storage = stored({result.tensor().dtype, result.tensor().shape});
      }
      state_[i] = std::move(result);
    }
    for (size_t i = 0; i < trails_.size(); ++i) add_to_trail(i, results[state_.size() + i]);
    if (walker_.has_data()) walker_.workspace().end_round();
  }

  void add_to_trail(size_t position, const Value& result) {
    if (!result.type.foreign.empty())
      fail(ErrorKind::Unsupported, "{}: it stacks values of a type that only ONNX Runtime has", task_.stage.name);
    Trail& trail = trails_[position];
    trail.type = result.type;
    if (!walker_.has_shapes()) return;
    const Tensor like{result.tensor().dtype, result.tensor().shape};
    if (done_ == 0) trail.like = like;
    if (like.dtype != trail.like.dtype || like.shape != trail.like.shape) {
      refuse(walker_, task_,
             text("its rounds give both {} and {} for output {}", format_type(trail.like), format_type(like),
                  state_.size() + position));
    }
    if (!walker_.has_data()) return;
    Workspace& workspace = walker_.workspace();
    if (trail.is_in_place) {
      const Loop::Sequence& sequence = loop_.stacked[position];
      return workspace.put(*trail.rounds, to_axis(sequence.axis, like.shape.size() + 1),
                           sequence.is_reversed ? rounds_ - 1 - done_ : done_, *result.storage);
    }
    if (!trail.rounds || trail.rounds->tensor.shape[0] == done_) {
      Shape shape = like.shape;
      shape.insert(shape.begin(), scans() ? rounds_ : std::min(rounds_, 2 * done_ + 2));
      const Memory memory =
          result.tensor().memory == Memory::Host && !workspace.is_on_callers_stream() ? Memory::Host : Memory::Device;
      const Stored larger = workspace.allocate(memory, like.dtype, shape);
      if (trail.rounds) workspace.put(*larger, 0, 0, *trail.rounds);
      trail.rounds = larger;
    }
    workspace.put(*trail.rounds, 0, done_, *result.storage);
  }

  // After no round, the stacked outputs are as the body would have given them. Its declarations fill the gaps.
  void infer_trails() {
    std::optional<Values> results;
    try {
      Rehearsal types{Rehearsal::Sizes::Unknown};
      results = walker_.rehearsing(types).run_body(*loop_.subgraph.body, arguments());
    } catch (const Error& error) {
      if (!is_misfit(error)) throw;
    }
    for (size_t i = 0; i < trails_.size(); ++i) {
      const ValueType* found = results ? &(*results)[results->size() - trails_.size() + i].type : nullptr;
      const std::optional<TensorInfo>& declared = loop_.stacked[i].declared;
      ValueType& type = trails_[i].type;
      if (found != nullptr && found->shape) {
        type = *found;
      } else if (declared && is_plain(declared->dtype)) {
        type = {declared->dtype, std::vector(declared->shape.size(), walker_.symbols().fresh())};
      } else if (found != nullptr && found->foreign.empty()) {
        type = {found->dtype, std::vector<Dim>()};
      } else {
        refuse(walker_, task_, "it runs no round, and its body does not declare the types of its outputs");
      }
      trails_[i].like = {type.dtype};
      for (size_t axis = 0; axis < type.shape->size(); ++axis) {
        Dim& dim = (*type.shape)[axis];
        if (dim.is_symbol && declared && declared->shape.size() == type.shape->size() && declared->shape[axis] >= 0)
          dim = {declared->shape[axis]};
        trails_[i].like.shape.push_back(dim.is_symbol ? 0 : dim.number);
      }
    }
  }

  Stored stack(const Trail& trail, size_t axis, bool is_reversed) const {
    Shape shape = trail.like.shape;
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), done_);
    if (!walker_.has_data()) return stored({trail.like.dtype, shape});
    Workspace& workspace = walker_.workspace();
    if (!trail.rounds) return workspace.allocate(Memory::Host, trail.like.dtype, shape);
    if (trail.is_in_place) return trail.rounds;
    if (axis == 0 && !is_reversed) return workspace.take(trail.rounds, 0, 0, done_);
    const Stored stacked = workspace.allocate(trail.rounds->tensor.memory, trail.like.dtype, shape);
    for (int64_t round = 0; round < done_; ++round)
      workspace.put(*stacked, axis, is_reversed ? done_ - 1 - round : round,
                    *workspace.take(trail.rounds, 0, round, 1));
    return stacked;
  }

  std::optional<Values> finish() {
    if (done_ == 0 && !trails_.empty()) infer_trails();
    Values outputs = std::move(state_);
    for (size_t i = 0; i < trails_.size(); ++i) {
      Value& output = outputs.emplace_back(Value{walker_.symbols().loosened(trails_[i].type)});
      if (!output.type.shape) return std::nullopt;
      std::vector<Dim>& dims = *output.type.shape;
      const size_t axis = to_axis(loop_.stacked[i].axis, dims.size() + 1);
      dims.insert(dims.begin() + static_cast<ptrdiff_t>(axis), walker_.symbols().fresh());
      if (walker_.has_shapes()) output.storage = stack(trails_[i], axis, loop_.stacked[i].is_reversed);
    }
    return outputs;
  }

  Walker& walker_;
  const Loop& loop_;
  const Task& task_;
  Values state_;
  std::vector<Trail> trails_;
  int64_t rounds_ = 0;  // the most
  int64_t done_ = 0;
  bool is_steady_ = true;  // in a rehearsal, no state has changed its shape
};

}  // namespace

std::optional<Values> run_work(Walker& walker, const Loop& loop, Task& task) {
  return LoopRun(walker, loop, task).run();
}

}  // namespace lw::model
