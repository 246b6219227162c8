// From a graph to a plan that serves batches.
#include <algorithm>

#include "base/dump.h"
#include "passes/passes.h"
#include "plan/packing.h"

namespace lw::plan {
namespace {

Batching by_stacking(const ir::Graph& graph, passes::RowIndependence rows) {
  return {Batching::Kind::Stacked, {static_cast<int>(graph.size_names.size())}, std::move(rows)};
}

Batching choose_batching(const ir::Graph& graph) {
  passes::RowIndependence rows = passes::prove_rows_independent(graph);
  // Stacking also merges requests that differ in an input which their own rows share.
  if (rows.holds() && std::ranges::count(rows.inputs_with_rows, false) == 0)
    return {Batching::Kind::Rows, rows.sizes, rows};
  std::string obstacle = passes::find_obstacle_to_stacking(graph);
  if (!obstacle.empty()) return {.rows = std::move(rows), .obstacle = std::move(obstacle)};
  return by_stacking(graph, std::move(rows));
}

Plan plan_for(Batching batching, const ir::Graph& graph, const Signature& signature, Precision precision) {
  const bool is_stacked = batching.kind == Batching::Kind::Stacked;
  Plan plan = plan_as_it_is(is_stacked ? passes::tidied(passes::stack_requests(graph), "stack_requests") : graph,
                            signature, precision);
  plan.batching = std::move(batching);
  if (is_stacked) {
    for (Port& port : plan.inputs) port.shape.erase(port.shape.begin());
    for (Port& port : plan.outputs) port.shape.erase(port.shape.begin());
  }
  dump("plan.txt", [&] { return to_string(plan); });
  return plan;
}

}  // namespace

Plan make_plan(ir::Graph graph, const Signature& signature, Precision precision, bool for_batches) {
  const ir::Graph optimised = passes::optimise(std::move(graph), precision);
  graph = passes::for_tensor_cores(optimised, precision);
  Plan plan = plan_for(for_batches ? choose_batching(graph) : Batching{}, graph, signature, precision);
  if (plan.batching.kind != Batching::Kind::None) add_packed_plan(plan, optimised);
  if (plan.packed) dump("packed_plan.txt", [&] { return to_string(*plan.packed); });
  return plan;
}

Plan make_stacked_plan(ir::Graph graph, const Signature& signature, Precision precision) {
  graph = passes::for_tensor_cores(passes::optimise_gemms(std::move(graph), precision), precision);
  return plan_for(by_stacking(graph, {}), graph, signature, precision);
}

}  // namespace lw::plan
