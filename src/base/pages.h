#pragma once

#include <cstddef>

namespace lw {

// Device memory is mapped, and charged, in whole pages.
constexpr size_t kPageBytes = size_t{2} << 20U;
constexpr size_t in_whole_pages(size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

}  // namespace lw
