// Inline, for the Python module, which links only the public library.
#pragma once

#include <atomic>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace lw {

// Calls `before` on the thread that forks, `in_parent` there afterwards, and `in_child` before any other code runs in
// the child.
inline void around_fork([[maybe_unused]] void (*before)(), [[maybe_unused]] void (*in_parent)(),
                        [[maybe_unused]] void (*in_child)()) {
#ifndef _WIN32
  pthread_atfork(before, in_parent, in_child);
#endif
}

inline void after_fork(void (*in_child)()) { around_fork(nullptr, nullptr, in_child); }

// That have led to this process, since the first call.
inline int forks_so_far() {
  static std::atomic<int> forks = (after_fork([] { ++forks; }), 0);
  return forks;
}

}  // namespace lw
