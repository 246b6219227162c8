// How a model's constants are made again from the weights on a device.
#pragma once

#include "base/evictable.h"
#include "device/weight_store.h"

namespace lw {

struct Restorable {
  std::shared_ptr<Evictable> constant;
  Evictable::Restore restore;  // keeps the weights that it reads
};

// Those of the plan's constants that cannot be restored yet, and whose every element is copied into its weights.
std::vector<Restorable> find_restorable(const plan::Plan& plan, const Weights& weights);

}  // namespace lw
