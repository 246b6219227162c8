// Inline, for the Python module, which links only the public library.
#pragma once

#ifndef _WIN32
#include <pthread.h>
#endif

namespace lw {

// Calls `action` in each forked child, before any other code runs there.
inline void after_fork([[maybe_unused]] void (*action)()) {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, action);
#endif
}

// The same, with `before` on the thread that forks, and `in_parent` there afterwards.
inline void around_fork([[maybe_unused]] void (*before)(), [[maybe_unused]] void (*in_parent)(),
                        [[maybe_unused]] void (*in_child)()) {
#ifndef _WIN32
  pthread_atfork(before, in_parent, in_child);
#endif
}

}  // namespace lw
