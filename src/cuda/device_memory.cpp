#include "cuda/device_memory.h"

#include <algorithm>

namespace lw::cuda {
namespace {

// False where the GPU is full.
bool has_allocated(CUresult result) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return false;
  check(result, "allocate device memory");
  return true;
}

// A smaller block shares a page, which shows in the reserve.
int64_t own_pages_of(size_t bytes) { return bytes > kPageBytes / 2 ? static_cast<int64_t>(in_whole_pages(bytes)) : 0; }

}  // namespace

size_t allocated_size(size_t bytes) { return std::max(static_cast<size_t>(own_pages_of(bytes)), bytes); }

std::shared_ptr<std::byte> try_allocate(const Gpu& gpu, size_t bytes, Charge charge) {
  const auto held = std::make_shared<Charge>(std::move(charge));
  CUdeviceptr address = 0;
  {
    Gpu::OwnChange change(gpu);
    if (!has_allocated(driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1)))) return nullptr;
    change.bytes = own_pages_of(bytes);
  }
  return {reinterpret_cast<std::byte*>(address), [&gpu, bytes, held](std::byte* block) {
            Gpu::OwnChange change(gpu);
            change.bytes = -own_pages_of(bytes);
            Deleter<free_device_memory>{&gpu}(block);
            *held = {};  // a weak pointer would keep this function, and so the charge, alive
          }};
}

std::shared_ptr<std::byte> allocate_charged(const Gpu& gpu, Budget& budget, Use use, size_t bytes,
                                            const std::function<std::string()>& what) {
  const size_t charged = use == Use::Tensors ? charged_for_tensor(bytes) : in_whole_pages(bytes);
  std::shared_ptr<std::byte> memory;
  const auto attempt = [&] {
    std::optional<Charge> charge = budget.try_charge(use, charged);
    if (!charge) return false;
    memory = try_allocate(gpu, bytes, *std::move(charge));
    return memory != nullptr;
  };
  budget.obtain(use, charged, attempt, what);
  return memory;
}

AddressRange::AddressRange(const Gpu& gpu, size_t bytes) : gpu_(gpu), bytes_(in_whole_pages(bytes)) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = gpu.device;
  size_t page_bytes = 0;
  check(driver().cuMemGetAllocationGranularity(&page_bytes, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "read the GPU's page size");
  if (kPageBytes % page_bytes != 0)
    fail(ErrorKind::DeviceUnavailable, "{} maps memory in pages of {} bytes, and Laneway in 2 MiB", gpu.name,
         page_bytes);
  check(driver().cuMemAddressReserve(&base_, bytes_, kPageBytes, 0, 0), "reserve device addresses");
}

AddressRange::~AddressRange() {
  const Gpu::Scope scope(gpu_);
  driver().cuMemAddressFree(base_, bytes_);
}

bool AddressRange::try_map(size_t offset, size_t bytes) const {
  if (offset + bytes > bytes_) return false;
  const Gpu::Scope scope(gpu_);
  const Driver& api = driver();
  Gpu::OwnChange change(gpu_);
  CUmemGenericAllocationHandle pages = 0;
  if (!has_allocated(api.cuMemCreate(&pages, bytes, &properties_, 0))) return false;
  CUresult result = api.cuMemMap(base_ + offset, bytes, 0, pages, 0);
  api.cuMemRelease(pages);  // a mapping keeps them
  if (!has_allocated(result)) return false;
  const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  result = api.cuMemSetAccess(base_ + offset, bytes, &access, 1);
  if (result != CUDA_SUCCESS) api.cuMemUnmap(base_ + offset, bytes);
  if (!has_allocated(result)) return false;
  change.bytes = static_cast<int64_t>(bytes);
  return true;
}

void AddressRange::unmap(size_t offset, size_t bytes) const noexcept {
  const Gpu::Scope scope(gpu_);
  Gpu::OwnChange change(gpu_);
  change.bytes = -static_cast<int64_t>(bytes);
  driver().cuMemUnmap(base_ + offset, bytes);
}

Arena::Arena(const Gpu& gpu, std::shared_ptr<Budget> budget, Use use)
    : gpu_(gpu), budget_(std::move(budget)), use_(use) {
  if (gpu.maps_memory) range_.emplace(gpu, gpu.total_bytes);
}

// The old block goes first, since the budget has no room for both. Freeing it waits for the work that uses it.
bool Arena::try_to_replace_block(size_t bytes) {
  const Gpu::Scope scope(gpu_);
  block_.reset();
  try {
    block_ = try_allocate(gpu_, bytes);
    if (block_ || bytes_ == 0) return block_ != nullptr;
    block_ = allocate_device(gpu_, bytes_);
    return false;
  } catch (...) {
    trim();
    throw;
  }
}

bool Arena::try_grow(size_t bytes) {
  if (bytes <= bytes_) return true;
  mappings_.reserve(mappings_.size() + 1);
  const size_t more = in_whole_pages(bytes) - bytes_;
  std::optional<Charge> charge = bytes > gpu_.total_bytes ? std::nullopt : budget_->try_charge(use_, more);
  if (!charge || !(range_ ? range_->try_map(bytes_, more) : try_to_replace_block(bytes_ + more))) return false;
  mappings_.push_back({more, *std::move(charge)});
  bytes_ += more;
  return true;
}

void Arena::grow(size_t bytes, const std::function<std::string()>& what) {
  if (!try_grow(bytes))
    budget_->obtain(
        use_, in_whole_pages(bytes), [&] { return try_grow(bytes); }, what);
}

void Arena::trim() noexcept {
  block_.reset();
  for (; !mappings_.empty(); mappings_.pop_back()) {
    bytes_ -= mappings_.back().bytes;
    if (range_) range_->unmap(bytes_, mappings_.back().bytes);
  }
}

}  // namespace lw::cuda
