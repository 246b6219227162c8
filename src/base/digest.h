#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

namespace lw {

// 32 hexadecimal digits that tell contents apart. It is fast, and no defence against a forger.
// `fill` is called for each part just before it is read, on several threads.
std::string digest(std::span<const std::byte> bytes, const std::function<void(size_t offset, size_t size)>& fill = {});

}  // namespace lw
