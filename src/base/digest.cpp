#include "base/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "base/parallel.h"

namespace lw {

std::string digest(std::span<const std::byte> bytes, const std::function<void(size_t offset, size_t size)>& fill) {
  constexpr size_t kPartBytes = size_t{2} << 20U;
  std::vector<XXH128_hash_t> parts((bytes.size() + kPartBytes - 1) / kPartBytes);
  parallel_for(parts.size(), [&](size_t i) {
    const size_t size = std::min(kPartBytes, bytes.size() - i * kPartBytes);
    if (fill) fill(i * kPartBytes, size);
    parts[i] = XXH3_128bits(bytes.data() + i * kPartBytes, size);
  });
  const XXH128_hash_t hash =
      parts.size() == 1 ? parts[0] : XXH3_128bits_withSeed(parts.data(), parts.size() * sizeof(hash), bytes.size());
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace lw
