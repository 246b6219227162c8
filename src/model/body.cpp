#include "model/body.h"

#include <algorithm>

namespace lw::model {
namespace {

// Past the first number, a variant goes once so many requests have passed without it. The second is the most.
constexpr size_t kVariantsAlwaysKept = 16;
constexpr size_t kMostVariants = 512;
constexpr uint64_t kUsesUntilIdle = 4096;

}  // namespace

std::shared_ptr<const Position::Variants> Position::variants() const {
  const std::lock_guard lock(mutex_);
  return variants_;
}

// Requests that are under way keep the stages that go.
void Position::replace(Variants variants) {
  auto other = std::make_shared<const Variants>(std::move(variants));
  const std::lock_guard lock(mutex_);
  variants_.swap(other);
}

void Position::add(std::shared_ptr<const Stage> stage) {
  Variants kept = *variants();
  while (kept.size() >= kVariantsAlwaysKept) {
    const auto oldest =
        std::ranges::min_element(kept, {}, [](const auto& variant) { return variant->last_use.load(); });
    if (kept.size() < kMostVariants && (*oldest)->last_use + kUsesUntilIdle > uses_) break;
    kept.erase(oldest);
  }
  kept.push_back(std::make_shared<Variant>());
  kept.back()->stage = std::move(stage);
  replace(std::move(kept));
}

Position::Choice Position::find(const Types& types, const onnx::Sample* sample) {
  const std::shared_ptr<const Variants> known = variants();
  for (const std::shared_ptr<Variant>& variant : *known) {
    if (variant->stage->types != types) continue;
    if (std::optional<std::vector<int64_t>> sizes = variant->stage->guards.check(sample)) {
      variant->last_use = ++uses_;
      return {variant->stage, *std::move(sizes)};
    }
  }
  return {};
}

Position::Choice Position::choose(const Types& types, const onnx::Sample* sample) {
  if (Choice choice = find(types, sample); choice.stage) return choice;
  const std::lock_guard lock(compiling_);
  if (Choice choice = find(types, sample); choice.stage) return choice;
  std::shared_ptr<const Stage> stage;
  try {
    stage = compile_(types, sample);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory || variants()->empty()) throw;
    // What only the other variants use may be what fills the budget.
    replace({});
    stage = compile_(types, sample);
  }
  if (!stage) return {};
  add(std::move(stage));
  Choice choice = find(types, sample);
  ensure(choice.stage != nullptr, "a variant serves the request that it was made for");
  choice.is_new = true;
  return choice;
}

void Body::append(Stage stage) {
  const auto added = std::make_shared<Stage>(std::move(stage));
  (last_ ? last_->next : start) = &positions.emplace_back(added);
  last_ = added;
}

}  // namespace lw::model
