#include "cli/plan/needs.h"

#include <algorithm>

#include "device/budget.h"

namespace lw::cli {
namespace {

size_t distinct_models(const Needs& needs) {
  return std::ranges::count_if(needs.models, [](const ModelNeed& model) { return !model.shares_with; });
}

size_t all_weights(const Needs& needs) {
  size_t bytes = 0;
  for (const ModelNeed& model : needs.models) bytes += model.weights;
  return bytes;
}

// Arenas serve all models, so the largest need decides.
Breakdown least_for(const Needs& needs, size_t ModelNeed::*kind) {
  const size_t arena = *std::ranges::max_element(needs.models, {}, kind).*kind;
  return needs.within(mebibytes_up(least_limit(all_weights(needs) + arena, distinct_models(needs))) * kMebibyte);
}

}  // namespace

Breakdown Needs::within(size_t budget) const {
  Breakdown parts{
      .total = budget, .weights = all_weights(*this), .reserve = reserve_for(budget, distinct_models(*this))};
  parts.arenas = (budget - std::min(budget, parts.weights + parts.reserve)) / kPageBytes * kPageBytes;
  return parts;
}

Breakdown Needs::minimum() const { return least_for(*this, &ModelNeed::least_arena); }

Breakdown Needs::unsplit() const { return least_for(*this, &ModelNeed::whole_arena); }

Service Needs::service(const ModelNeed& model, size_t budget) const {
  const size_t room = within(budget).arenas;
  if (room < model.least_arena) return {};
  if (room < model.whole_arena) return {1, true};
  return {room / model.whole_arena, false};
}

bool Needs::fits(size_t budget) const {
  return std::ranges::all_of(models, [&](const ModelNeed& model) { return service(model, budget).at_once > 0; });
}

}  // namespace lw::cli
