#include "device/planned_executable.h"

#include <algorithm>

#include "device/profile.h"

namespace lw {

std::optional<int64_t> PlannedExecutable::rows_in(const plan::Sizes& sizes) const {
  const std::vector<int>& ids = plan().batching.sizes;
  if (ids.empty()) return std::nullopt;
  const int64_t rows = sizes[ids[0]];
  const bool is_even = std::ranges::all_of(ids, [&](int id) { return sizes[id] == rows; });
  return is_even && rows > 0 ? std::optional(rows) : std::nullopt;
}

Demand PlannedExecutable::admit(Request& request) const {
  plan::Sizes sizes = plan::sizes_of(plan(), request.inputs);
  const std::shared_ptr<const plan::Binding> binding = bindings_.bind(plan(), sizes);
  check_outputs(request, *binding);
  const std::optional<int64_t> rows = rows_in(sizes);
  if (!rows) return {.lane_bytes = binding->arena_bytes};
  for (const int id : plan().batching.sizes) sizes[id] = 0;
  return {std::move(sizes), *rows, binding->arena_bytes};
}

std::vector<Shape> PlannedExecutable::output_shapes(const std::vector<Tensor>& inputs) const {
  return bindings_.bind(plan(), plan::sizes_of(plan(), inputs))->output_shapes;
}

std::shared_ptr<const plan::Binding> PlannedExecutable::bind(const Request& request) const {
  return bindings_.bind(plan(), plan::sizes_of(plan(), request.inputs));
}

std::shared_ptr<const plan::Binding> PlannedExecutable::bind(const Request& like, int64_t rows) const {
  plan::Sizes sizes = plan::sizes_of(plan(), like.inputs);
  if (rows_in(sizes)) {
    for (const int id : plan().batching.sizes) sizes[id] = rows;
  }
  return bindings_.bind(plan(), sizes);
}

std::shared_ptr<const plan::Binding> PlannedExecutable::bind(const Batch& batch) const {
  if (batch.sizes.empty()) return bind(*batch.requests[0], batch.rows);
  return bindings_.bind(plan(), {batch.sizes.begin(), batch.sizes.end()});
}

bool PlannedExecutable::suits_device(const Rounds& rounds, const plan::Binding& binding) const {
  constexpr double kCheapMicroseconds = 50;
  return !plan().random_key && !Profiler::is_on() &&
         (!rounds.must_be_cheap || binding.microseconds <= kCheapMicroseconds);
}

void PlannedExecutable::check_outputs(const Request& request, const plan::Binding& binding) const {
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const plan::Port& port = plan().outputs[i];
    if (const std::optional<Tensor>& given = request.outputs[i])
      check_output(*given, port.name, port.dtype, binding.output_shapes[i]);
  }
}

void PlannedExecutable::allocate_outputs(const plan::Binding& binding, const Batch& batch) const {
  const bool joins_rows = plan().batching.kind == plan::Batching::Kind::Rows && rows_in(binding.sizes);
  for (Request* request : batch.requests) {
    for (size_t i = 0; i < request->outputs.size(); ++i) {
      if (request->outputs[i]) continue;
      Shape shape = binding.output_shapes[i];
      if (joins_rows) shape[0] = request->inputs[0].shape[0];
      request->outputs[i] = allocate_output(plan().outputs[i].dtype, shape);
    }
  }
}

void for_each_stretch(const plan::Plan& plan, const plan::Binding& binding, const Batch& batch,
                      const std::function<void(const Stretch&)>& visit) {
  const std::span<const Tensor> tables = batch.tables;
  const size_t own_inputs = plan.inputs.size() - tables.size();
  for (size_t input = 0; input < own_inputs; ++input) {
    const plan::BufferId buffer = plan.inputs[input].buffer;
    const size_t buffer_bytes = plan.bytes_of(buffer, binding.sizes);
    for (size_t i = 0, offset = 0; offset < buffer_bytes; ++i) {
      const Request& request = *batch.requests[i % batch.requests.size()];
      const size_t bytes = std::min(request.inputs[input].bytes(), buffer_bytes - offset);
      ensure(bytes > 0, "the requests of a batch differ only in their rows");
      visit({buffer, offset, bytes, request.inputs[input].data, request.inputs[input].memory});
      offset += bytes;
    }
  }
  if (plan.random_key) {
    for (size_t i = 0; i < plan.bytes_of(*plan.random_key, binding.sizes) / sizeof(RandomKey); ++i)
      visit({*plan.random_key, i * sizeof(RandomKey), sizeof(RandomKey),
             &batch.requests[i % batch.requests.size()]->random_key});
  }
  for (size_t i = 0; i < tables.size(); ++i)
    visit({plan.inputs[own_inputs + i].buffer, 0, tables[i].bytes(), tables[i].data});
}

}  // namespace lw
