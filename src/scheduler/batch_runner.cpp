#include "scheduler/batch_runner.h"

#include <algorithm>

#include "scheduler/ladder.h"

namespace lw {
namespace {

int64_t rows_of_first_half(int64_t rows) { return rung_at_or_above((rows + 1) / 2); }

}  // namespace

int64_t padded_rows(int64_t rows, int64_t most_rows) {
  return std::max(rows, std::min(rung_at_or_above(rows), most_rows));
}

void BatchRunner::run(std::span<Work* const> batch) const noexcept {  // NOLINT(misc-no-recursion)
  try {
    return batch.size() == 1 ? run_alone(*batch[0]) : run_together(batch);
  } catch (...) {
    if (batch.size() == 1) batch[0]->error = std::current_exception();
  }
  if (batch.size() == 1) return;
  run(batch.first(batch.size() / 2));
  run(batch.subspan(batch.size() / 2));
}

void BatchRunner::run_together(std::span<Work* const> batch) const {
  std::vector<Request*> requests;
  requests.reserve(batch.size());
  int64_t rows = 0;
  for (Work* work : batch) {
    requests.push_back(&work->request);
    rows += work->demand.rows;
  }
  if (pads) rows = padded_rows(rows, batch[0]->most_rows);
  const Batch together{requests, rows, is_urgent};
  const size_t lane_bytes = model.executable->lane_bytes(together);
  const WeightHold hold = model.executable->hold_weights(together, lane_bytes);
  const LaneLease lease(lanes, lane_bytes, is_urgent, [&] { return model.name; });
  const trace::Span span = span_of(lease.lane(), together, *batch[0]);
  model.executable->run(lease.lane(), together);
}

void BatchRunner::run_alone(Work& work) const {  // NOLINT(misc-no-recursion)
  Request* const request = &work.request;
  const auto describe = [&] { return describe_run(model.name, *request); };
  try {
    const Batch alone{{&request, 1}, work.demand.rows, is_urgent};
    const WeightHold hold = model.executable->hold_weights(alone, work.demand.lane_bytes);
    const LaneLease lease(lanes, work.demand.lane_bytes, is_urgent, describe);
    const trace::Span span = span_of(lease.lane(), alone, work);
    model.executable->run(lease.lane(), alone);
  } catch (const LaneTooSmall&) {
    work.demand = model.executable->admit(*request);
    run_alone(work);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory || !try_in_halves(work)) throw;
  }
}

bool BatchRunner::try_in_halves(Work& work) const {  // NOLINT(misc-no-recursion)
  Request& whole = work.request;
  std::vector<Request> halves = halves_of(*model.executable, whole);
  if (halves.empty()) return false;

  const std::vector<Shape> shapes = model.executable->output_shapes(whole.inputs);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!whole.outputs[i]) whole.outputs[i] = Tensor::allocate(model.signature.outputs[i].dtype, shapes[i]);
  }
  const int64_t rows = shapes[0][0];
  const int64_t first_rows = rows_of_first_half(rows);
  for (size_t i = 0; i < shapes.size(); ++i) {
    halves[0].outputs[i] = rows_of(*whole.outputs[i], 0, first_rows);
    halves[1].outputs[i] = rows_of(*whole.outputs[i], first_rows, rows - first_rows);
  }
  for (Request& half : halves) {
    Work part{.request = std::move(half), .was_split = true};
    part.demand = model.executable->admit(part.request);
    run_alone(part);
  }
  work.was_split = true;
  return true;
}

trace::Span BatchRunner::span_of(const Lane& lane, const Batch& batch, const Work& first) const {
  const auto fill = [&] {
    if (first.was_split) return trace::Fill::SplitByBudget;
    if (first.is_capped_by_budget && batch.rows + first.demand.rows > first.most_rows)
      return trace::Fill::CappedByBudget;
    const bool could_grow = pads && first.demand.key && 2 * batch.rows <= first.most_rows;
    return could_grow ? trace::Fill::Sparse : trace::Fill::Enough;
  };
  const auto describe = [&] {
    return trace::Subject{lanes.device_name(), model.name, {}, &lane, batch.requests.size(), batch.rows, fill()};
  };
  return {trace::Kind::Batch, describe};
}

std::vector<Request> halves_of(const Executable& executable, const Request& whole) {
  const std::vector<bool> has_rows = executable.inputs_with_rows();
  // The size of a part chooses its kernels, so its bits would depend on how much memory happens to be free.
  if (has_rows.empty() || has_rows.size() != whole.inputs.size() || whole.deterministic) return {};
  const int64_t rows = whole.inputs[std::ranges::find(has_rows, true) - has_rows.begin()].shape[0];
  if (rows < 2) return {};

  const int64_t first_rows = rows_of_first_half(rows);
  std::vector halves(2, Request{whole.inputs, std::vector<std::optional<Tensor>>(whole.outputs.size())});
  for (size_t i = 0; i < has_rows.size(); ++i) {
    if (!has_rows[i]) continue;
    if (whole.inputs[i].shape[0] != rows) return {};
    halves[0].inputs[i] = rows_of(whole.inputs[i], 0, first_rows);
    halves[1].inputs[i] = rows_of(whole.inputs[i], first_rows, rows - first_rows);
  }
  return halves;
}

}  // namespace lw
