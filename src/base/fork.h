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

}  // namespace lw
