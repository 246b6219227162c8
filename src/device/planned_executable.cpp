#include "device/planned_executable.h"

#include <algorithm>

#include "base/spin.h"

namespace lw {
namespace {

constexpr size_t kMostBindings = 1024;

}  // namespace

std::optional<int64_t> PlannedExecutable::rows_in(const plan::Sizes& sizes) const {
  const std::vector<int>& ids = plan().batching.sizes;
  if (ids.empty()) return std::nullopt;
  const int64_t rows = sizes[ids[0]];
  const bool is_even = std::ranges::all_of(ids, [&](int id) { return sizes[id] == rows; });
  return is_even && rows > 0 ? std::optional(rows) : std::nullopt;
}

Demand PlannedExecutable::admit(Request& request) const {
  plan::Sizes sizes = plan::sizes_of(plan(), request.inputs);
  const std::shared_ptr<const plan::Binding> binding = bind_sizes(sizes);
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const plan::Port& port = plan().outputs[i];
    if (const std::optional<Tensor>& given = request.outputs[i])
      check_output(*given, port.name, port.dtype, binding->output_shapes[i]);
  }
  const std::optional<int64_t> rows = rows_in(sizes);
  if (!rows) return {.lane_bytes = binding->arena_bytes};
  for (const int id : plan().batching.sizes) sizes[id] = 0;
  return {std::move(sizes), *rows, binding->arena_bytes};
}

std::vector<Shape> PlannedExecutable::output_shapes(const std::vector<Tensor>& inputs) const {
  return bind_sizes(plan::sizes_of(plan(), inputs))->output_shapes;
}

std::shared_ptr<const plan::Binding> PlannedExecutable::bind(const Request& request) const {
  return bind_sizes(plan::sizes_of(plan(), request.inputs));
}

std::shared_ptr<const plan::Binding> PlannedExecutable::bind(const Request& like, int64_t rows) const {
  plan::Sizes sizes = plan::sizes_of(plan(), like.inputs);
  if (rows_in(sizes)) {
    for (const int id : plan().batching.sizes) sizes[id] = rows;
  }
  return bind_sizes(sizes);
}

Shape PlannedExecutable::output_shape(const plan::Binding& binding, const Request& request, size_t output) const {
  Shape shape = binding.output_shapes[output];
  if (plan().batching.kind == plan::Batching::Kind::Rows && rows_in(binding.sizes))
    shape[0] = request.inputs[0].shape[0];
  return shape;
}

std::shared_ptr<const plan::Binding> PlannedExecutable::bind_sizes(const plan::Sizes& sizes) const {
  {
    const auto lock = lock_eagerly(mutex_);
    if (const auto found = by_sizes_.find(sizes); found != by_sizes_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return recent_.front();
    }
  }
  auto binding = std::make_shared<const plan::Binding>(plan::bind(plan(), sizes));
  const std::lock_guard lock(mutex_);
  if (by_sizes_.contains(sizes)) return binding;
  recent_.push_front(binding);
  by_sizes_[sizes] = recent_.begin();
  if (recent_.size() > kMostBindings) {
    by_sizes_.erase(recent_.back()->sizes);
    recent_.pop_back();
  }
  return binding;
}

void for_each_stretch(const Batch& batch, size_t input, size_t buffer_bytes,
                      const std::function<void(const Request&, size_t offset, size_t bytes)>& place) {
  for (size_t i = 0, offset = 0; offset < buffer_bytes; ++i) {
    const Request& request = *batch.requests[i % batch.requests.size()];
    const size_t bytes = std::min(request.inputs[input].bytes(), buffer_bytes - offset);
    ensure(bytes > 0, "the requests of a batch differ only in their rows");
    place(request, offset, bytes);
    offset += bytes;
  }
}

}  // namespace lw
