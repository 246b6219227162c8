#include "base/random_key.h"

#include <random>

namespace lw {
namespace {

uint64_t any_seed() {
  std::random_device system;
  return std::uniform_int_distribution<uint64_t>()(system);
}

}  // namespace

RandomKeys::RandomKeys(std::optional<uint64_t> seed) : seed_(seed ? *seed : any_seed()) {}

}  // namespace lw
