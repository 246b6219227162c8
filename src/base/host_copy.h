#pragma once

#include <cstddef>
#include <functional>

namespace lw {

// memcpy, with the help of a few threads for a large block: one core moves a fraction of what PCIe does. The threads
// serve one copy at a time, and sleep in between.
// `copied(first, end)` is called on this thread, in order, for each stretch of bytes as it becomes complete.
void copy_in_pieces(std::byte* to, const std::byte* from, size_t bytes,
                    const std::function<void(size_t first, size_t end)>& copied = {});

}  // namespace lw
