#include "device/weight_store.h"

#include <algorithm>
#include <set>

#include "plan/binding.h"

namespace lw {

// One page that weights share, or all those that lie wholly inside one weight.
struct WeightStore::Pages {
  size_t offset = 0;
  size_t bytes = 0;
  Charge charge;
  std::shared_ptr<const void> mapping;
};

class StoredWeight {
 public:
  StoredWeight() = default;
  StoredWeight(const StoredWeight&) = delete;
  StoredWeight& operator=(const StoredWeight&) = delete;

  // The pages go under the lock, so that nobody maps their addresses again before that.
  ~StoredWeight() {
    if (!store) return;
    const std::lock_guard lock(store->mutex_);
    if (const auto own = store->weights_.find(key); own != store->weights_.end() && own->second.expired())
      store->weights_.erase(own);
    for (; !pages.empty(); pages.pop_back()) {
      if (pages.back().use_count() == 1) store->pages_.erase(pages.back()->offset);
    }
    try {
      store->offsets_.release(offset, bytes);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only addresses are lost
    }
  }

  std::shared_ptr<WeightStore> store;  // null until it has an offset
  std::string key;
  size_t offset = 0;
  size_t bytes = 0;
  std::vector<std::shared_ptr<WeightStore::Pages>> pages;

  std::mutex uploading;  // guards `data` until `is_uploaded`
  std::shared_ptr<void> data;
  std::atomic<bool> is_uploaded = false;
};

size_t WeightMemory::room_for(size_t bytes) const { return plan::aligned_size(bytes); }

std::shared_ptr<const void> WeightMemory::try_map(size_t /*offset*/, size_t /*bytes*/) {
  return std::make_shared<bool>();
}

std::shared_ptr<void> WeightMemory::place(size_t /*offset*/, size_t bytes) {
  const Tensor block = Tensor::allocate(DType::UInt8, {static_cast<int64_t>(bytes)});
  return {block.owner, block.data};
}

void WeightMemory::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

Tensor Weights::Entry::download() const {
  Tensor tensor = Tensor::allocate(weight.dtype, {static_cast<int64_t>(weight.bytes / size_of(weight.dtype))});
  stored->store->memory_->copy(tensor.data, stored->data.get(), weight.bytes);
  return tensor;
}

const void* Weights::in_type(plan::BufferId bias, DType dtype) const {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.weight.buffer == bias && entry.weight.dtype == dtype; });
  return found == entries_.end() ? nullptr : found->stored->data.get();
}

std::shared_ptr<const Weights> WeightStore::load(const plan::Plan& plan, const std::string& name, Charge* reserve) {
  const auto weights = std::make_shared<Weights>();
  for (plan::Weight& weight : plan::weights_of(plan)) {
    if (is_tf32(weight.rounding) && !memory_->has_tf32()) weight.rounding = plan::Rounding::None;
    weights->entries_.push_back({std::move(weight)});
  }
  // Unrelated models share small weights, which must not keep pages all over a model that has been unloaded.
  std::ranges::sort(weights->entries_, std::greater(),
                    [](const Weights::Entry& entry) { return std::pair(entry.weight.bytes, entry.weight.buffer); });

  size_t needed = reserve != nullptr ? budget_->reserve_of_another_model() : 0;
  {
    const std::lock_guard lock(mutex_);
    for (Weights::Entry& entry : weights->entries_) find_or_place(entry);
    for (const Pages* pages : unmapped_pages(*weights)) needed += pages->bytes;
  }
  budget_->obtain(
      Use::Weights, needed, [&] { return try_map(*weights, reserve); }, [&] { return "loading " + name; });
  upload(plan, *weights);

  weights->addresses_.resize(plan.buffers.size());
  for (const auto& [weight, stored] : weights->entries_) {
    if (weight.dtype == plan.buffers[weight.buffer].dtype) weights->addresses_[weight.buffer] = stored->data.get();
  }
  return weights;
}

// The entry holds the weight from the start, since a weight must not be destroyed under the lock.
void WeightStore::find_or_place(Weights::Entry& entry) {
  if (const auto known = weights_.find(entry.weight.key); known != weights_.end()) entry.stored = known->second.lock();
  if (entry.stored) return;
  entry.stored = std::make_shared<StoredWeight>();
  StoredWeight& weight = *entry.stored;
  weight.key = entry.weight.key;
  weight.bytes = memory_->room_for(entry.weight.bytes);
  weight.offset = offsets_.allocate(weight.bytes).value();
  weight.store = shared_from_this();

  const size_t end = weight.offset + weight.bytes;
  for (size_t offset = weight.offset / kPageBytes * kPageBytes; offset < end; offset += weight.pages.back()->bytes) {
    std::shared_ptr<Pages> pages = pages_[offset].lock();
    if (!pages) {
      const size_t inside = offset < weight.offset ? 0 : (end - offset) / kPageBytes * kPageBytes;
      pages_[offset] = pages = std::make_shared<Pages>(Pages{offset, std::max(inside, kPageBytes)});
    }
    weight.pages.push_back(std::move(pages));
  }
  weights_[weight.key] = entry.stored;
}

std::vector<WeightStore::Pages*> WeightStore::unmapped_pages(const Weights& weights) const {
  std::set<Pages*> found;
  for (const Weights::Entry& entry : weights.entries_) {
    for (const std::shared_ptr<Pages>& pages : entry.stored->pages) {
      if (!pages->mapping) found.insert(pages.get());
    }
  }
  return {found.begin(), found.end()};
}

// All or nothing.
bool WeightStore::try_map(const Weights& weights, Charge* reserve) {
  std::optional<Charge> model = reserve != nullptr ? budget_->try_charge(Use::Reserve, 0) : Charge();
  if (!model) return false;
  const std::lock_guard lock(mutex_);
  const std::vector<Pages*> unmapped = unmapped_pages(weights);
  std::vector<Pages> mapped;
  for (const Pages* pages : unmapped) {
    std::optional<Charge> charge = budget_->try_charge(Use::Weights, pages->bytes);
    if (!charge) return false;
    mapped.push_back({pages->offset, pages->bytes, *std::move(charge)});
  }
  for (Pages& pages : mapped) {
    pages.mapping = memory_->try_map(pages.offset, pages.bytes);
    if (!pages.mapping) return false;
  }
  for (size_t i = 0; i < mapped.size(); ++i) *unmapped[i] = std::move(mapped[i]);
  if (reserve != nullptr) *reserve = *std::move(model);
  return true;
}

// Weights are prepared on the host and go straight to their place, so loading needs no more than they do. Loads that
// want the same one at once each prepare it, so that none waits for another or depends on its success.
void WeightStore::upload(const plan::Plan& plan, const Weights& weights) const {
  std::vector<plan::Weight> missing;
  std::vector<StoredWeight*> targets;
  std::set<const StoredWeight*> seen;
  for (const auto& [weight, stored] : weights.entries_) {
    if (stored->is_uploaded || !seen.insert(stored.get()).second) continue;
    missing.push_back(weight);
    targets.push_back(stored.get());
  }
  plan::prepare_weights(plan, missing, [&](size_t i, const Tensor& tensor) {
    StoredWeight& target = *targets[i];
    const std::lock_guard lock(target.uploading);
    if (target.is_uploaded) return;
    target.data = memory_->place(target.offset, tensor.bytes());
    memory_->copy(target.data.get(), tensor.data, tensor.bytes());
    target.is_uploaded = true;
  });
}

}  // namespace lw
