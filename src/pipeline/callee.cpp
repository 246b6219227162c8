#include "pipeline/callee.h"

#include <algorithm>

#include "base/values.h"
#include "scheduler/ladder.h"

namespace lw::pipeline {
namespace {

// For a model that merges no requests, and so states no size of batch.
constexpr int64_t kMostUnmergedRows = 32;

Request part_of(const Request& whole, int64_t first, int64_t count) {
  Request part;
  for (const Tensor& input : whole.inputs) part.inputs.push_back(rows_of(input, first, count));
  for (const std::optional<Tensor>& output : whole.outputs)
    part.outputs.push_back(output ? std::optional(rows_of(*output, first, count)) : std::nullopt);
  return part;
}

}  // namespace

bool may_be(DType dtype, const Shape& shape, const TensorInfo& declared) {
  const auto agree = [](int64_t size, int64_t expected) { return size < 0 || expected < 0 || size == expected; };
  const TensorInfo& type = dtype == DType::Optional ? declared : when_present(declared);
  return dtype == type.dtype && (!type.has_shape || std::ranges::equal(shape, type.shape, agree));
}

bool Callee::takes_one_row() const {
  return std::ranges::any_of(signature().inputs,
                             [](const TensorInfo& input) { return !input.shape.empty() && input.shape[0] == 1; });
}

void Callee::check(const std::vector<Tensor>& inputs) const {
  const bool goes_by_rows = takes_lists && takes_one_row();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& declared = signature().inputs[i];
    if (may_be(inputs[i].dtype, goes_by_rows ? rows_of(inputs[i], 0, 1).shape : inputs[i].shape, declared)) continue;
    fail(ErrorKind::InvalidInput, "{}: input {}: expected {}, got {}", name(), quote(declared.name),
         format_type(declared), format_type(inputs[i]));
  }
}

std::vector<Shape> Callee::output_shapes(std::vector<Tensor> inputs) const {
  check(inputs);
  const int64_t rows = takes_lists ? inputs[0].shape[0] : 0;
  for (Tensor& input : inputs) {
    if (takes_lists) input.shape[0] = 1;
    if (is_planned()) continue;
    input = Tensor::allocate(input.dtype, input.shape);
    std::memset(input.data, 0, input.bytes());
  }
  std::vector<Shape> shapes = executable().output_shapes(inputs);
  for (size_t i = 0; takes_lists && i < shapes.size(); ++i) {
    if (shapes[i].empty() || shapes[i][0] != 1) {
      fail(ErrorKind::InvalidInput, "{}: output {}: expected a row for each object, got {} for one object", name(),
           quote(signature().outputs[i].name), format_shape(shapes[i]));
    }
    shapes[i][0] = rows;
  }
  return shapes;
}

// Each size of batch needs its own tuning and graphs. Parts on the scheduler's ladder add none and waste no row, and
// the small ones merge with those of other frames.
std::vector<Request> Callee::split(const Request& whole) const {
  if (!takes_lists) return {whole};
  const int64_t rows = whole.inputs[0].shape[0];
  int64_t most = 1;
  if (!takes_one_row()) {
    const std::vector<bool> has_rows = executable().inputs_with_rows();
    if (!is_planned() || queue->options.deterministic || std::ranges::count(has_rows, true) < std::ssize(whole.inputs))
      return {whole};
    Request one = part_of(whole, 0, 1);
    most = queue->most_rows(executable().admit(one), scheduler->lanes()->room());
    if (most == 1) most = kMostUnmergedRows;
  }
  std::vector<Request> parts;
  for (int64_t first = 0; first < rows; first += parts.back().inputs[0].shape[0])
    parts.push_back(part_of(whole, first, rung_at_or_below(std::min(rows - first, most))));
  return parts;
}

std::vector<Request> Callee::parts_of(const Request& whole) const {
  std::vector<Request> parts = split(whole);
  for (Request& part : parts) part.random_key = random_keys ? random_keys->next() : RandomKey();
  return parts;
}

void Callee::run(Request& request, bool caller_waits) const {
  std::vector<Request> parts = parts_of(request);
  if (!is_planned() && device->traits().runs_plans) {
    // A model in segments queues where pipelines do. Waiting there could be waiting for the lanes that they hold.
    Lane unused;
    for (Request& part : parts) {
      Request* const one = &part;
      executable().run(unused, {{&one, 1}, 1, caller_waits});
    }
  } else {
    // `run` would tell the device that it is safe to capture a graph.
    const size_t own = caller_waits ? 1 : 0;
    if (caller_waits && parts.size() > 1) executable().catch_up();
    std::vector<std::unique_ptr<Future>> futures;
    for (size_t i = parts.size(); i-- > own;) futures.push_back(scheduler->submit(queue, std::move(parts[i])));
    if (caller_waits) {
      parts[0] = scheduler->run(queue, std::move(parts[0]));
    } else {
      parts[0] = futures.back()->get();
    }
    for (const std::unique_ptr<Future>& future : futures) future->get();
  }
  if (parts.size() == 1) request.outputs = std::move(parts[0].outputs);
}

}  // namespace lw::pipeline
