// If. The host takes the branch.
#include "model/control.h"

namespace lw::model {
namespace {

Pattern pattern_of(const Values& values) {
  Pattern pattern;
  for (const Value& value : values) pattern.add(value);
  return pattern;
}

}  // namespace

std::optional<Values> run_work(Walker& walker, const If& branch, Task& task) {
  const auto run_branch = [&](const Subgraph& subgraph) {
    Values captures = with_captures({}, subgraph, task);
    if (walker.has_data()) task.inputs.clear();
    std::optional<Values> results = walker.run_body(*subgraph.body, std::move(captures), task.targets);
    for (size_t i = 0; results && i < results->size(); ++i)
      (*results)[i].type = walker.symbols().loosened((*results)[i].type);
    return results;
  };
  if (const std::optional<int64_t> condition = scalar(walker, task, task.inputs[0], "condition"))
    return run_branch(branch.branches[*condition != 0 ? 0 : 1]);

  std::vector<std::optional<Values>> results;
  for (const Subgraph& subgraph : branch.branches) {
    try {
      results.push_back(run_branch(subgraph));
    } catch (const Error& error) {
      if (!is_misfit(error) || (&subgraph == &branch.branches.back() && results.empty())) throw;
    }
  }
  std::optional<Values>& first = results.front();
  const std::optional<Values>& last = results.back();
  if (!first || !last) return std::nullopt;
  if (!walker.has_shapes()) return pattern_of(*first).types == pattern_of(*last).types ? first : std::nullopt;
  for (size_t i = 0; i < first->size(); ++i) {
    Stored& storage = (*first)[i].storage;
    if (storage->tensor.shape != (*last)[i].tensor().shape) {
      if (!walker.rehearsal().may_guess) return std::nullopt;
      walker.rehearsal().doubt(Rehearsal::Sizes::Likely);
    }
    storage = stored({storage->tensor.dtype, storage->tensor.shape});
  }
  return first;
}

}  // namespace lw::model
