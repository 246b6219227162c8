#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

namespace lw {

// Best fit over a range that grows at its end.
class OffsetAllocator {
 public:
  explicit OffsetAllocator(size_t start = 0) : end_(start) {}

  // Nothing if the range would have to grow past `limit`.
  std::optional<size_t> allocate(size_t bytes, size_t limit = SIZE_MAX);
  void release(size_t offset, size_t bytes);

  // The furthest that the range has reached.
  size_t end() const { return end_; }

 private:
  std::map<size_t, size_t> holes_;  // offset to size
  size_t end_;
};

}  // namespace lw
