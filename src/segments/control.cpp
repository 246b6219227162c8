// If, Loop and Scan. The host decides what runs, and each body is a program of its own.
#include <algorithm>

#include "ir/arithmetic.h"
#include "segments/walk.h"

namespace lw::segments {
namespace {

// A loop's types are those of its first round, then what the first two have in common, and seldom anything wider.
constexpr int kRehearsedRounds = 2;

class ControlNode {
 public:
  ControlNode(Walk& walk, const Control& control, const std::function<Value(std::string_view)>& find)
      : walk_(walk), node_(*control.node), bodies_(control.bodies), find_(find) {}

  std::optional<Values> run_if() {
    if (!has_input(0)) refuse("its condition is missing");
    Value condition = input(0);
    const auto run_branch = [&](Program& branch) {
      check_body(branch, 0, node_.outputs.size());
      std::optional<Values> results = walk_.run(branch, with_captures(branch, {}));
      for (size_t i = 0; results && i < results->size(); ++i)
        (*results)[i].type = walk_.symbols().loosened((*results)[i].type);
      return results;
    };
    if (walk_.has_data()) return run_branch(*bodies_[scalar(condition, "condition") != 0 ? 0 : 1]);

    std::vector<std::optional<Values>> results;
    for (Program* branch : bodies_) {
      try {
        results.push_back(run_branch(*branch));
      } catch (const Error& error) {
        // A branch need not fit the shapes of requests that never take it.
        if (error.kind() != ErrorKind::InvalidModel || (branch == bodies_.back() && results.empty())) throw;
      }
    }
    const std::optional<Values>& first = results.front();
    const std::optional<Values>& last = results.back();
    return first && last && Pattern(*first, {}, false).types == Pattern(*last, {}, false).types ? first : std::nullopt;
  }

  std::optional<Values> run_loop() {
    if (node_.inputs.size() < 2) refuse("it needs at least two inputs");
    Program& body = *bodies_[0];
    start(2, node_.inputs.size() - 2);
    check_body(body, node_.inputs.size(), node_.outputs.size() + 1);
    const auto arguments = [&](int64_t round) {
      const auto one_element = [&](size_t position, DType dtype, int64_t number) {
        const std::optional<TensorInfo>& declared = body.declared_inputs()[position];
        const Shape shape(declared ? declared->shape.size() : 0, 1);
        return constant_value(integer_tensor(dtype, shape, {&number, 1}));
      };
      Values values{one_element(0, DType::Int64, round), one_element(1, DType::Bool, 1)};
      values.insert(values.end(), state_.begin(), state_.end());
      return with_captures(body, std::move(values));
    };
    const auto given = [&](size_t position, std::string_view role, int64_t otherwise) {
      if (!has_input(position) || !walk_.has_data()) return otherwise;
      Value value = input(position);
      return scalar(value, role);
    };
    const int64_t rounds = given(0, "trip count", walk_.has_data() ? INT64_MAX : kRehearsedRounds);
    bool goes_on = given(1, "condition", 1) != 0;
    for (int64_t round = 0; round < rounds && goes_on; ++round) {
      std::optional<Values> results = walk_.run(body, arguments(round));
      if (!results) return std::nullopt;
      if (walk_.has_data()) goes_on = scalar(results->front(), "body's condition") != 0;
      end_round(std::span(*results).subspan(1));
    }
    return finish([&] { return arguments(0); });
  }

  std::optional<Values> run_scan() {
    Program& body = *bodies_[0];
    const int64_t count = listed("num_scan_inputs", 0);
    if (count < 1 || count > std::ssize(node_.inputs)) refuse("num_scan_inputs does not fit its inputs");
    start(0, node_.inputs.size() - count);
    check_body(body, node_.inputs.size(), node_.outputs.size());

    Values scanned;
    Values slices;
    std::vector<size_t> axes;
    int64_t rounds = kRehearsedRounds;
    for (int64_t i = 0; i < count; ++i) {
      Value& whole = scanned.emplace_back(input(state_.size() + i));
      if (!whole.type.shape) return std::nullopt;
      std::vector<Dim> shape = *whole.type.shape;
      const size_t axis = axes.emplace_back(to_axis(listed("scan_input_axes", i), shape.size()));
      shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
      slices.push_back({{whole.type.dtype, shape}});
      if (!walk_.has_data()) continue;
      const int64_t length = walk_.on_host(whole).shape[axis];
      if (std::exchange(rounds, length) != length && i > 0) refuse("its scanned inputs differ in length");
    }
    const auto arguments = [&] {
      Values values = state_;
      values.insert(values.end(), slices.begin(), slices.end());
      return with_captures(body, std::move(values));
    };
    for (int64_t round = 0; round < rounds; ++round) {
      for (size_t i = 0; walk_.has_data() && i < slices.size(); ++i) {
        Tensor& slice = slices[i].tensor;
        slice =
            take(scanned[i].tensor, axes[i], listed("scan_input_directions", i) == 0 ? round : rounds - 1 - round, 1);
        slice.shape.erase(slice.shape.begin() + static_cast<ptrdiff_t>(axes[i]));
      }
      std::optional<Values> results = walk_.run(body, arguments());
      if (!results) return std::nullopt;
      end_round(*results);
    }
    return finish(arguments);
  }

 private:
  // What the rounds give for one output that is stacked.
  struct Trail {
    ValueType type;
    std::vector<Tensor> parts;
  };

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(walk_.has_data() ? ErrorKind::InvalidInput : ErrorKind::InvalidModel, "{}: {}", describe(node_), reason);
  }

  bool has_input(size_t position) const { return position < node_.inputs.size() && !node_.inputs[position].empty(); }

  Value input(size_t position) const {
    if (!has_input(position)) refuse(text("input {} is missing", position));
    return find_(node_.inputs[position]);
  }

  // An entry of an attribute, or 0.
  int64_t listed(std::string_view name, size_t position) const {
    const auto found = std::ranges::find(node_.attributes, name, &onnx::Attribute::name);
    return found != node_.attributes.end() && position < found->ints.size() ? found->ints[position] : 0;
  }

  size_t to_axis(int64_t axis, size_t rank) const {
    const auto position = static_cast<size_t>(axis < 0 ? axis + static_cast<int64_t>(rank) : axis);
    if (position >= rank) refuse(text("axis {} is out of range for rank {}", axis, rank));
    return position;
  }

  int64_t scalar(Value& value, std::string_view role) const {
    if (!value.type.foreign.empty() || value.tensor.count() != 1 || is_float(value.tensor.dtype))
      refuse(text("its {} must be one bool or integer, and is {}", role, format_type(value.tensor)));
    return ir::load_element(walk_.on_host(value).data, value.tensor.dtype, 0).integer;
  }

  void check_body(const Program& body, size_t inputs, size_t outputs) const {
    if (body.block().own_inputs() != inputs || body.block().outputs().size() != outputs)
      refuse(text("its subgraph must have {} inputs and {} outputs", inputs, outputs));
  }

  Values with_captures(const Program& body, Values values) const {
    const onnx::Names& names = body.block().inputs();
    while (values.size() < names.size()) values.push_back(find_(names[values.size()]));
    return values;
  }

  void start(size_t first, size_t count) {
    if (node_.outputs.size() < count) refuse(text("it needs at least {} outputs", count));
    for (size_t i = 0; i < count; ++i) state_.emplace_back(input(first + i)).type.contents.reset();
    trails_.resize(node_.outputs.size() - count);
  }

  void end_round(std::span<Value> results) {
    for (size_t i = 0; i < state_.size(); ++i) {
      results[i].type = walk_.symbols().widened(state_[i].type, results[i].type);
      state_[i] = std::move(results[i]);
    }
    for (size_t i = 0; i < trails_.size(); ++i) {
      Value& result = results[state_.size() + i];
      if (!result.type.foreign.empty())
        fail(ErrorKind::Unsupported, "{}: it stacks values of a type that only ONNX Runtime has", describe(node_));
      trails_[i].type = result.type;
      if (!walk_.has_data()) continue;
      const Tensor& part = trails_[i].parts.emplace_back(walk_.on_host(result));
      const Tensor& first = trails_[i].parts.front();
      if (part.dtype != first.dtype || part.shape != first.shape)
        refuse(text("its rounds give both {} and {} for output {}", format_type(first), format_type(part),
                    state_.size() + i));
    }
    has_run_ = true;
  }

  // After no round, the stacked outputs are as the body would have given them. Its declarations fill the gaps.
  void infer_trails(const std::function<Values()>& arguments) {
    Program& body = *bodies_[0];
    const std::optional<Values> results = rehearse(body, arguments());
    for (size_t i = 0; i < trails_.size(); ++i) {
      const size_t output = body.block().outputs().size() - trails_.size() + i;
      const std::optional<TensorInfo>& declared = body.declared_outputs()[output];
      ValueType& type = trails_[i].type;
      if (results && (*results)[output].type.shape) {
        type = (*results)[output].type;
      } else if (declared && is_plain(declared->dtype)) {
        type = {declared->dtype, std::vector(declared->shape.size(), walk_.symbols().fresh())};
      } else if (results && (*results)[output].type.foreign.empty()) {
        type = {(*results)[output].type.dtype, std::vector<Dim>()};
      } else {
        refuse("it runs no round, and its body does not declare the types of its outputs");
      }
      if (!declared || declared->shape.size() != type.shape->size()) continue;
      for (size_t axis = 0; axis < declared->shape.size(); ++axis) {
        Dim& dim = (*type.shape)[axis];
        if (dim.is_symbol && declared->shape[axis] >= 0) dim = {declared->shape[axis]};
      }
    }
  }

  // A body need not fit the shapes of a request that never runs it.
  std::optional<Values> rehearse(Program& body, Values arguments) const {
    try {
      return walk_.rehearse(body, std::move(arguments));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidModel) throw;
      return std::nullopt;
    }
  }

  std::optional<Values> finish(const std::function<Values()>& arguments) {
    if (!has_run_ && !trails_.empty()) infer_trails(arguments);
    Values outputs = state_;
    for (size_t i = 0; i < trails_.size(); ++i) {
      Value& output = outputs.emplace_back(Value{.type = walk_.symbols().loosened(trails_[i].type), .is_ours = true});
      if (!output.type.shape) return std::nullopt;
      std::vector<Dim>& dims = *output.type.shape;
      const size_t axis = to_axis(listed("scan_output_axes", i), dims.size() + 1);
      dims.insert(dims.begin() + static_cast<ptrdiff_t>(axis), walk_.symbols().fresh());
      std::vector<Tensor>& parts = trails_[i].parts;
      if (listed("scan_output_directions", i) != 0) std::ranges::reverse(parts);
      Shape empty;
      for (const Dim& dim : dims) empty.push_back(dim.is_symbol ? 0 : dim.number);
      output.tensor = parts.empty() ? Tensor::allocate(output.type.dtype, empty) : stack(parts, axis);
    }
    return outputs;
  }

  Walk& walk_;
  const onnx::Node& node_;
  const std::vector<Program*>& bodies_;
  const std::function<Value(std::string_view)>& find_;
  Values state_;
  std::vector<Trail> trails_;
  bool has_run_ = false;
};

}  // namespace

std::optional<Values> run_control(Walk& walk, const Control& control,
                                  const std::function<Value(std::string_view)>& find) {
  ControlNode node(walk, control, find);
  if (is_standard(*control.node, "If")) return node.run_if();
  return is_standard(*control.node, "Loop") ? node.run_loop() : node.run_scan();
}

}  // namespace lw::segments
