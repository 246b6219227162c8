#include "model/plan_loader.h"

#include "device/restoring.h"
#include "model/packing.h"

namespace lw::model {

std::shared_ptr<const Executable> PlanLoader::load(Device& device, plan::Plan&& plan, const std::string& name) {
  struct Loaded {
    std::shared_ptr<const Charge> reserve;
    std::shared_ptr<const Executable> executable;
  };
  const auto loaded = std::make_shared<Loaded>();

  // Only a model's first load keeps the others waiting.
  std::unique_lock lock(mutex_);
  loaded->reserve = reserve_.lock();
  const auto reserve = loaded->reserve ? nullptr : std::make_shared<Charge>();
  if (!reserve) lock.unlock();
  const std::shared_ptr<const Weights> weights = device.weights().load(plan, name, reserve.get(), on_demand_);
  if (reserve) {
    reserve_ = loaded->reserve = reserve;
    lock.unlock();
  }

  std::vector<Restorable> restorable;
  if (constants_ == Constants::Evict) restorable = find_restorable(plan, *weights);
  loaded->executable = load_with_packing(std::move(plan), [&](plan::Plan&& one) {
    std::shared_ptr<const Weights> own = device.weights().load(one, name, nullptr, on_demand_);
    return device.load_plan(std::move(one), std::move(own), name);
  });

  lock.lock();
  for (auto& [constant, restore] : restorable) {
    restorable_.push_back(constant);
    constant->set_restore(std::move(restore));
  }
  // Also those that earlier plans hold, which compiling this one may have brought back.
  for (const std::weak_ptr<Evictable>& weak : restorable_) {
    if (const std::shared_ptr<Evictable> constant = weak.lock()) constant->evict();
  }
  return {loaded, loaded->executable.get()};
}

}  // namespace lw::model
