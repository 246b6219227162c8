#pragma once

#include <cstddef>
#include <functional>

namespace lw {

// Calls task(0) to task(count - 1) on up to one thread a core, and rethrows the first failure.
// It starts threads, so it is for loading and tuning, never for a request's path.
void parallel_for(size_t count, const std::function<void(size_t)>& task, size_t most_threads = 16);

}  // namespace lw
