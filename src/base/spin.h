// Waiting without sleeping, for waits that are shorter than a wake-up.
#pragma once

#include <mutex>

namespace lw {

inline void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// For a mutex that is held for a microsecond or so. The callers of a batch all come back at the same moment, and
// would otherwise put each other to sleep.
inline std::unique_lock<std::mutex> lock_eagerly(std::mutex& mutex) {
  constexpr int kTries = 128;
  constexpr int kPausesBetween = 8;
  for (int i = 0; i < kTries; ++i) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    for (int pause = 0; pause < kPausesBetween; ++pause) relax_processor();
  }
  return std::unique_lock(mutex);
}

}  // namespace lw
