#include "device/weight_store.h"

#include <algorithm>
#include <set>
#include <utility>

#include "plan/binding.h"

namespace lw {

// One page that weights share, or all those that lie wholly inside one weight.
struct WeightStore::Pages {
  size_t offset = 0;
  size_t bytes = 0;
  Charge charge;
  std::shared_ptr<const void> mapping;
  int present = 0;  // the weights in it that are not away
  int kept = 0;

  size_t idle_bytes() const { return mapping && kept == 0 ? bytes : 0; }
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
    store->move(*this, Stay::Away);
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
  Stay stay = Stay::Away;
  std::array<int, 3> users{};  // by their own stay; those that are away are not counted

  std::mutex uploading;  // guards `data` until it is first uploaded, and `saved` until `is_saved`
  std::shared_ptr<void> data;
  std::atomic<bool> is_uploaded = false;
  SavedWeight saved;
  std::atomic<bool> is_saved = false;

  int& users_that_are(Stay own) { return users.at(static_cast<size_t>(own)); }

  // One without a copy stays, since a model's constant may have to be restored from it.
  Stay wanted_stay() {
    if (users_that_are(Stay::Kept) > 0 || (is_uploaded && !is_saved)) return Stay::Kept;
    return users_that_are(Stay::Idle) > 0 ? Stay::Idle : Stay::Away;
  }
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

void WeightMemory::vacate(void* data, size_t bytes) noexcept { discard_pages({static_cast<std::byte*>(data), bytes}); }

void WeightMemory::read_back(std::span<const std::pair<void*, SavedWeight>> weights) {
  for (const auto& [data, saved] : weights)
    saved.file->read(saved.offset, {static_cast<std::byte*>(data), saved.bytes});
}

Weights::~Weights() {
  store_->residency_.remove(*this);
  store_->set_stay(*this, Stay::Away);
}

WeightHold Weights::hold(size_t lane_bytes) const { return store_->residency_.hold(*this, lane_bytes); }

bool Weights::is_pressed() const { return store_->residency_.has_waiters(); }

Tensor Weights::Entry::download() const {
  Tensor tensor = Tensor::allocate(weight.dtype, {static_cast<int64_t>(weight.bytes / size_of(weight.dtype))});
  const std::lock_guard lock(stored->uploading);
  if (stored->is_saved) {
    stored->saved.file->read(stored->saved.offset, {static_cast<std::byte*>(tensor.data), weight.bytes});
  } else {
    stored->store->memory_->copy(tensor.data, stored->data.get(), weight.bytes);
  }
  return tensor;
}

const void* Weights::in_type(plan::BufferId bias, DType dtype) const {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.weight.buffer == bias && entry.weight.dtype == dtype; });
  return found == entries_.end() ? nullptr : found->stored->data.get();
}

std::shared_ptr<const Weights> WeightStore::load(const plan::Plan& plan, const std::string& name, Charge* reserve,
                                                 const std::optional<OnDemand>& on_demand) {
  if (on_demand && !memory_->can_vacate())
    fail(ErrorKind::Unsupported, "on_demand needs virtual memory management, which this GPU lacks; leave it out");
  const auto weights = std::make_shared<Weights>(shared_from_this(), name);
  for (plan::Weight& weight : plan::weights_of(plan)) {
    if (is_tf32(weight.rounding) && !memory_->has_tf32()) weight.rounding = plan::Rounding::None;
    weights->entries_.push_back({std::move(weight)});
  }
  // Unrelated models share small weights, which must not keep pages all over a model that has been unloaded.
  std::ranges::sort(weights->entries_, std::greater(),
                    [](const Weights::Entry& entry) { return std::pair(entry.weight.bytes, entry.weight.buffer); });

  {
    const std::lock_guard lock(mutex_);
    for (Weights::Entry& entry : weights->entries_) find_or_place(entry);
  }
  WeightHold hold;
  if (on_demand) {
    residency_.add(*weights, *on_demand);
    hold = residency_.hold(*weights, 0, reserve);
  } else {
    set_stay(*weights, Stay::Kept);
    budget_->obtain(
        Use::Weights, bytes_to_map(*weights, reserve), [&] { return try_map(*weights, reserve); },
        [&] { return "loading " + name; });
    read_back(*weights);
  }
  upload(plan, *weights, on_demand.has_value());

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

void WeightStore::move(StoredWeight& weight, Stay stay) noexcept {
  const Stay before = std::exchange(weight.stay, stay);
  if (stay == before) return;
  const auto change_in = [&](Stay least) { return (stay >= least ? 1 : 0) - (before >= least ? 1 : 0); };
  if (stay == Stay::Away && weight.is_uploaded.exchange(false) && weight.is_saved)
    memory_->vacate(weight.data.get(), weight.saved.bytes);
  const size_t idle_before = idle_bytes_;
  for (const std::shared_ptr<Pages>& pages : weight.pages) {
    idle_bytes_ -= pages->idle_bytes();
    pages->present += change_in(Stay::Idle);
    pages->kept += change_in(Stay::Kept);
    if (pages->present == 0) {
      pages->mapping.reset();
      pages->charge = {};
    }
    idle_bytes_ += pages->idle_bytes();
  }
  if (idle_bytes_ != idle_before) budget_->set_movable(Use::Weights, idle_bytes_);
}

void WeightStore::set_stay(const Weights& weights, Stay stay) noexcept {
  const std::lock_guard lock(mutex_);
  const Stay before = std::exchange(weights.stay_, stay);
  if (stay == before) return;
  for (const Weights::Entry& entry : weights.entries_) {
    if (before != Stay::Away) --entry.stored->users_that_are(before);
    if (stay != Stay::Away) ++entry.stored->users_that_are(stay);
    move(*entry.stored, entry.stored->wanted_stay());
  }
}

size_t WeightStore::bytes_to_map(const Weights& weights, const Charge* reserve) {
  size_t bytes = reserve != nullptr && !*reserve ? budget_->reserve_of_another_model() : 0;
  const std::lock_guard lock(mutex_);
  for (const Pages* pages : unmapped_pages(weights)) bytes += pages->bytes;
  return bytes;
}

void WeightStore::refuse(const Weights& weights, const Charge* reserve) {
  budget_->refuse(Use::Weights, bytes_to_map(weights, reserve), "loading " + weights.name_);
}

// All or nothing.
bool WeightStore::try_map(const Weights& weights, Charge* reserve) {
  std::optional<Charge> model = reserve != nullptr && !*reserve ? budget_->try_charge(Use::Reserve, 0) : Charge();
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
  for (size_t i = 0; i < mapped.size(); ++i) {
    unmapped[i]->charge = std::move(mapped[i].charge);
    unmapped[i]->mapping = std::move(mapped[i].mapping);
  }
  if (*model) *reserve = *std::move(model);
  return true;
}

void WeightStore::read_back(const Weights& weights) {
  const auto is_missing = [](const Weights::Entry& entry) {
    return entry.stored->is_saved && !entry.stored->is_uploaded;
  };
  if (std::ranges::none_of(weights.entries_, is_missing)) return;
  const std::lock_guard lock(reading_back_);
  std::set<StoredWeight*> missing;
  std::vector<std::pair<void*, SavedWeight>> copies;
  for (const Weights::Entry& entry : weights.entries_) {
    if (is_missing(entry) && missing.insert(entry.stored.get()).second)
      copies.emplace_back(entry.stored->data.get(), entry.stored->saved);
  }
  memory_->read_back(copies);
  for (StoredWeight* weight : missing) weight->is_uploaded = true;
}

// Weights are prepared on the host and go straight to their place, so loading needs no more than they do. Loads that
// want the same one at once each prepare it, so that none waits for another or depends on its success.
void WeightStore::upload(const plan::Plan& plan, const Weights& weights, bool saves) const {
  const bool lacks_copies =
      std::ranges::any_of(weights.entries_, [](const auto& entry) { return !entry.stored->is_saved; });
  const auto file = saves && lacks_copies ? std::make_shared<ScratchFile>() : nullptr;
  const auto save = [&](StoredWeight& weight, const Tensor& tensor) {
    const std::lock_guard lock(weight.uploading);
    if (weight.is_saved) return;
    weight.saved = {file, file->append({static_cast<const std::byte*>(tensor.data), tensor.bytes()}), tensor.bytes()};
    weight.is_saved = true;
  };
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
    if (const std::lock_guard lock(target.uploading); !target.is_uploaded) {
      target.data = memory_->place(target.offset, tensor.bytes());
      memory_->copy(target.data.get(), tensor.data, tensor.bytes());
      target.is_uploaded = true;
    }
    if (file) save(target, tensor);
  });
  for (const Weights::Entry& entry : weights.entries_) {
    if (file && !entry.stored->is_saved) save(*entry.stored, entry.download());
  }
}

}  // namespace lw
