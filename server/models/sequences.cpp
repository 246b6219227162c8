#include "server/models/sequences.h"

#include <algorithm>

#include "base/decimal.h"

namespace lw::server {
namespace {

constexpr size_t kMostSequences = 16384;

const laneway::TensorInfo& find_declared(const std::vector<laneway::TensorInfo>& declared, const std::string& name,
                                         const char* role, DType dtype) {
  const auto found = std::ranges::find(declared, name, &laneway::TensorInfo::name);
  if (found == declared.end())
    refuse_config("sequence_batching names the {} {}, which the model lacks", role, quote(name));
  if (static_cast<DType>(found->dtype) != dtype)
    refuse_config("sequence_batching gives the {} {} another type than the model's, {}", role, quote(name),
                  laneway::name_of(found->dtype));
  return *found;
}

bool has_tensor(const laneway::Tensors& tensors, const std::string& name) {
  return std::ranges::count(tensors, name, &laneway::NamedTensor::name) > 0;
}

std::string id_as_data(const SequenceStep& step, DType dtype) {
  std::string data;
  if (dtype == DType::String) {
    append_string(data, step.id);
    return data;
  }
  const std::optional<uint64_t> number = step.is_number ? parse_integer<uint64_t>(step.id) : std::nullopt;
  const size_t bits = 8 * size_of(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  if (!number || (bits < 64 && *number >> bits != 0))
    refuse(Status::Invalid, "sequence_id {} is no {}, which the model takes", quote(step.id), datatype_of(dtype)->name);
  return data.append(reinterpret_cast<const char*>(&*number), size_of(dtype));
}

}  // namespace

Sequences::Sequences(laneway::Model model, const ModelConfig& config, const std::vector<TensorFacts>& served_outputs)
    : model_(std::move(model)), config_(config.sequences.value_or(SequenceConfig())) {
  for (const Control& control : config_.controls) find_declared(model_.inputs(), control.input, "input", control.dtype);
  for (const auto& [first, output] : config_.states) {
    find_declared(model_.inputs(), first.name, "input", first.dtype);
    find_declared(model_.outputs(), output, "output", first.dtype);
    try {
      first_state_.add(first.name, tensor_of(first, config.max_batch_size > 0 ? std::optional(1) : std::nullopt));
    } catch (const Failure& failure) {
      refuse_config("initial_state: {}", failure.what());
    }
    const bool is_shown = std::ranges::count(served_outputs, output, &TensorFacts::name) > 0;
    (is_shown || first.dtype == DType::String ? shown_ : kept_).push_back({first.name, output});
  }
  begin();  // so that pairs which the library refuses fail the load
}

Sequences::Sequence Sequences::begin() const {
  return {kept_.empty() ? std::nullopt : std::optional(model_.session(kept_)), first_state_};
}

laneway::Tensor Sequences::control_tensor(const Control& control, const SequenceStep& step) const {
  const std::optional<Shape>& shape = find_declared(model_.inputs(), control.input, "input", control.dtype).shape;
  Sample sample{control.input, control.dtype, Shape(shape ? shape->size() : 1, 1)};
  if (control.kind == Control::Kind::Id) {
    sample.data = id_as_data(step, control.dtype);
  } else {
    const bool is_on =
        control.kind == Control::Kind::Start ? step.starts : control.kind == Control::Kind::Ready || step.ends;
    sample.number = control.off_and_on.at(is_on ? 1 : 0);
  }
  return tensor_of(sample, std::nullopt);
}

laneway::Tensors Sequences::advance(Sequence& sequence, const Turn& turn) const {
  laneway::Tensors inputs = turn.inputs;
  for (const auto& [name, tensor] : sequence.carried) {
    if (!has_tensor(turn.inputs, name)) inputs.add(name, tensor);
  }
  for (const Control& control : config_.controls) {
    if (!has_tensor(turn.inputs, control.input)) inputs.add(control.input, control_tensor(control, turn.step));
  }
  laneway::Tensors outputs =
      sequence.session ? sequence.session->run(inputs, {}, turn.options) : model_.run(inputs, {}, turn.options);
  sequence.carried = {};
  for (const laneway::StatePair& pair : shown_) sequence.carried.add(pair.input, outputs[pair.output]);
  return outputs;
}

// A turn that fails leaves the sequence as it was.
laneway::Tensors Sequences::take_turn(std::optional<Sequence>& sequence, const Turn& turn) const {
  if (turn.options.should_cancel()) refuse(Status::Cancelled, "the client has gone");
  std::optional<Sequence> fresh;
  if (turn.step.starts) fresh = begin();
  std::optional<Sequence>& used = fresh ? fresh : sequence;
  if (!used) {
    refuse(Status::Invalid,
           "sequence {} has not started, or has ended or been idle for {} s; set sequence_start in its first request",
           quote(turn.step.id), static_cast<double>(config_.idle_microseconds) / 1e6);
  }
  laneway::Tensors outputs = advance(*used, turn);
  if (fresh) sequence = std::move(fresh);
  if (turn.step.ends) sequence.reset();
  return outputs;
}

void Sequences::rehearse(const laneway::Tensors& inputs) const {
  Sequence sequence = begin();
  advance(sequence, {{"1", true, true, true}, inputs});
}

void Sequences::add(Turn turn, Errands& errands) {
  if (turn.step.id.empty())
    refuse(Status::Invalid, "the model takes sequences, so a request needs a sequence_id other than 0");
  for (const auto& [name, tensor] : turn.inputs) {
    if (has_tensor(first_state_, name) || std::ranges::count(config_.controls, name, &Control::input) > 0)
      refuse(Status::Invalid, "input {} is the server's to give", quote(name));
  }
  const Id id(turn.step.is_number, turn.step.id);
  const std::lock_guard lock(mutex_);
  if (lines_.size() >= kMostSequences && !lines_.contains(id))
    refuse(Status::Overloaded, "the model has its limit of {} open sequences; try again later", kMostSequences);
  std::deque<Turn>& turns = lines_[id].turns;
  turns.push_back(std::move(turn));
  try {
    if (turns.size() == 1) errands.add([self = shared_from_this(), id] { self->work_off(id); });
  } catch (const std::exception&) {
    turns.pop_back();
    throw;
  }
}

void Sequences::work_off(const Id& id) {
  std::unique_lock lock(mutex_);
  Line& line = lines_.at(id);
  for (; !line.turns.empty(); line.turns.pop_front()) {
    const Turn& turn = line.turns.front();
    lock.unlock();
    laneway::Tensors outputs;
    std::exception_ptr error;
    try {
      outputs = take_turn(line.sequence, turn);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    turn.on_end(std::move(outputs), std::move(error));
    lock.lock();
  }
  line.last_use = std::chrono::steady_clock::now();
  if (!line.sequence) lines_.erase(id);
}

void Sequences::drop_idle() {
  const std::chrono::duration<double, std::micro> longest(config_.idle_microseconds);
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  std::erase_if(lines_,
                [&](const auto& line) { return line.second.turns.empty() && now - line.second.last_use > longest; });
}

size_t Sequences::size() const {
  const std::lock_guard lock(mutex_);
  return lines_.size();
}

}  // namespace lw::server
