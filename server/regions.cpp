#include "server/regions.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "server/protocol/json.h"

namespace lw::server {
namespace {

constexpr size_t kMostRegions = 4096;
constexpr size_t kLongestRegionName = 256;

bool fits(uint64_t offset, uint64_t bytes, uint64_t size) { return offset <= size && bytes <= size - offset; }

uint64_t size_of_object(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

bool is_meant(const RegionFacts& which, const RegionFacts& region) {
  return region.is_cuda == which.is_cuda && (which.name.empty() || region.name == which.name);
}

// `device` is like "cuda:0,2".
bool has_gpu(std::string_view device, uint64_t gpu) {
  constexpr std::string_view kPrefix = "cuda:";
  return device.starts_with(kPrefix) &&
         text(",{},", device.substr(kPrefix.size())).find(text(",{},", gpu)) != std::string::npos;
}

}  // namespace

Region::Region(RegionFacts facts) : facts_(std::move(facts)) {
  if (facts_.is_cuda) {
    laneway_tensor* opened = nullptr;
    laneway::detail::check(laneway_tensor_open_ipc(static_cast<int>(facts_.gpu), facts_.key.data(), facts_.key.size(),
                                                   facts_.bytes, &opened));
    on_gpu_.emplace(opened);
    return;
  }
  if (facts_.key.find('\0') != std::string::npos || !is_utf8(facts_.key))
    refuse(Status::Invalid, "{} is no key", quote(facts_.key));
  descriptor_ = shm_open(facts_.key.c_str(), O_RDWR | O_NONBLOCK, 0);
  if (descriptor_ < 0)
    refuse(Status::Invalid, "cannot open the shared memory {}: {}", quote(facts_.key),
           std::generic_category().message(errno));
  if (const uint64_t size = size_of_object(descriptor_); !fits(facts_.offset, facts_.bytes, size)) {
    close(descriptor_);
    refuse(Status::Invalid, "the shared memory {} has {} bytes, and not {} from offset {}", quote(facts_.key), size,
           facts_.bytes, facts_.offset);
  }
}

Region::~Region() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Region::check_still_holds(uint64_t end) const {
  if (size_of_object(descriptor_) < end)
    refuse(Status::Invalid, "region {} has shrunk since it was registered", quote(facts_.name));
}

void Region::copy_on_gpu(const void* to, const void* from, size_t bytes) const {
  using laneway::detail::check;
  const auto gpu = static_cast<int>(facts_.gpu);
  const auto vector_at = [&](const void* data) {
    return laneway::Tensor::wrap(data, laneway::DType::UInt8, {static_cast<int64_t>(bytes)});
  };
  void* stream = nullptr;
  check(laneway_stream_acquire(gpu, &stream));
  const std::shared_ptr<void> lent(stream, [gpu](void* given) { laneway_stream_release(gpu, given); });
  check(laneway_stream_copy(gpu, stream, vector_at(to).handle(), vector_at(from).handle()));
  laneway_ticket* mark = nullptr;
  check(laneway_stream_mark(gpu, stream, &mark));
  check(laneway_ticket_wait(std::shared_ptr<laneway_ticket>(mark, laneway_ticket_release).get()));
}

void Region::read(uint64_t offset, std::span<char> into) const {
  if (on_gpu_) return copy_on_gpu(into.data(), device_address(offset), into.size());
  for (offset += facts_.offset; !into.empty();) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count <= 0) refuse(Status::Invalid, "region {} has shrunk since it was registered", quote(facts_.name));
    offset += count;
    into = into.subspan(count);
  }
}

void Region::write(uint64_t offset, std::string_view bytes) const {
  if (on_gpu_) return copy_on_gpu(device_address(offset), bytes.data(), bytes.size());
  offset += facts_.offset;
  check_still_holds(offset + bytes.size());
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count <= 0)
      refuse(Status::OutOfMemory, "cannot write to region {}: {}", quote(facts_.name),
             std::generic_category().message(errno));
    offset += count;
    bytes.remove_prefix(count);
  }
}

void Regions::add(const RegionFacts& facts) {
  if (facts.name.empty() || facts.name.size() > kLongestRegionName || !is_utf8(facts.name))
    refuse(Status::Invalid, "a region needs a name of up to {} bytes of UTF-8", kLongestRegionName);
  if (facts.bytes == 0) refuse(Status::Invalid, "region {} needs a byte_size above 0", quote(facts.name));
  if (facts.is_cuda && facts.offset > 0) refuse(Status::Invalid, "a region of CUDA memory takes no offset");
  if (facts.is_cuda && !has_gpu(device_, facts.gpu))
    refuse(Status::Invalid, "region {} is on cuda:{}, and the server runs on {}", quote(facts.name), facts.gpu,
           device_);
  const auto region = std::make_shared<const Region>(facts);
  const std::lock_guard lock(mutex_);
  if (regions_.size() >= kMostRegions)
    refuse(Status::Overloaded, "the server has its limit of {} regions", kMostRegions);
  if (!regions_.emplace(facts.name, region).second)
    refuse(Status::Invalid, "region {} is registered already", quote(facts.name));
}

void Regions::remove(const RegionFacts& which) {
  std::unique_lock lock(mutex_);
  const auto before = regions_;  // closing CUDA memory waits for the GPU, so it is done without the lock
  std::erase_if(regions_, [&](const auto& entry) { return is_meant(which, entry.second->facts()); });
  lock.unlock();
}

std::vector<RegionFacts> Regions::list(const RegionFacts& which) const {
  std::vector<RegionFacts> found;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, region] : regions_) {
    if (is_meant(which, region->facts())) found.push_back(region->facts());
  }
  if (found.empty() && !which.name.empty()) refuse(Status::NotFound, "there is no region {}", quote(which.name));
  return found;
}

std::shared_ptr<const Region> Regions::find(const SharedSpan& span, std::string_view tensor) const {
  const std::string name = span.region.value_or("");
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(name);
  if (found == regions_.end())
    refuse(Status::Invalid, "{} names the region {}, which is not registered", quote(tensor), quote(name));
  if (const uint64_t size = found->second->facts().bytes; !fits(span.offset, span.bytes.value_or(0), size)) {
    refuse(Status::Invalid, "{} takes {} bytes from offset {}, and region {} has {}", quote(tensor),
           span.bytes.value_or(0), span.offset, quote(name), size);
  }
  return found->second;
}

}  // namespace lw::server
