#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace lw {

// 32 hexadecimal digits that tell contents apart. It is fast, and no defence against a forger.
std::string digest(std::span<const std::byte> bytes);

}  // namespace lw
