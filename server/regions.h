// Shared memory: regions of clients on this machine, which hold tensors in place of a request's body.
#pragma once

#include <laneway/laneway.hpp>
#include <map>
#include <mutex>

#include "server/protocol/messages.h"

namespace lw::server {

// Its owner may change or shrink system memory at any time. So that is copied and never mapped.
class Region {
 public:
  explicit Region(RegionFacts facts);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  const RegionFacts& facts() const { return facts_; }

  // Null for system memory.
  char* device_address(uint64_t offset) const {
    return on_gpu_ ? static_cast<char*>(on_gpu_->data()) + offset : nullptr;
  }

  // These wait for the copy.
  void read(uint64_t offset, std::span<char> into) const;
  void write(uint64_t offset, std::string_view bytes) const;

 private:
  void check_still_holds(uint64_t end) const;
  void copy_on_gpu(const void* to, const void* from, size_t bytes) const;

  const RegionFacts facts_;
  std::optional<laneway::Tensor> on_gpu_;
  int descriptor_ = -1;
};

// Safe from any thread. A region that is removed lasts until its requests have ended.
class Regions {
 public:
  // `device` is the runtime's.
  explicit Regions(std::string device) : device_(std::move(device)) {}

  void add(const RegionFacts& facts);
  void remove(const RegionFacts& which);
  std::vector<RegionFacts> list(const RegionFacts& which) const;

  // Refuses a span that does not lie wholly inside its region.
  std::shared_ptr<const Region> find(const SharedSpan& span, std::string_view tensor) const;

 private:
  const std::string device_;
  mutable std::mutex mutex_;  // guards regions_
  std::map<std::string, std::shared_ptr<const Region>> regions_;
};

}  // namespace lw::server
