#include "base/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "base/parallel.h"

namespace lw {

std::string digest(std::span<const std::byte> bytes) {
  constexpr size_t kPartBytes = size_t{16} << 20U;
  XXH128_hash_t hash{};
  if (bytes.size() <= kPartBytes) {
    hash = XXH3_128bits(bytes.data(), bytes.size());
  } else {
    std::vector<XXH128_hash_t> parts((bytes.size() + kPartBytes - 1) / kPartBytes);
    parallel_for(parts.size(), [&](size_t i) {
      parts[i] = XXH3_128bits(bytes.data() + i * kPartBytes, std::min(kPartBytes, bytes.size() - i * kPartBytes));
    });
    hash = XXH3_128bits_withSeed(parts.data(), parts.size() * sizeof(hash), bytes.size());
  }
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace lw
