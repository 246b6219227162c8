#pragma once

#include <vector>

#include "trace/span.h"

namespace lw::trace {

// A span that has ended.
struct Slice {
  Time start;
  Time end;
  Kind kind = Kind::Batch;
  bool is_on_gpu = false;
  Fill fill = Fill::Enough;
  uint16_t device = 0;  // these three are among the timeline's names
  uint16_t model = 0;
  uint16_t detail = 0;
  uint32_t requests = 0;
  uint32_t rows = 0;
  const void* lane = nullptr;
};

struct Timeline {
  std::vector<Slice> slices;
  std::vector<std::string> names;  // made printable
  uint64_t dropped = 0;            // earlier slices, for which there was no room
};

// Keeps the spans of the whole process while it lives. All recordings share one ring, of the latest slices. Safe from
// any thread.
class Recording {
 public:
  static constexpr size_t kMostSlices = size_t{1} << 18U;
  static constexpr size_t kMostNames = 4096;

  Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  // From its making or, if slices were dropped, from the time after which none was.
  Timeline timeline() const;

  static bool is_any_open();

  // `slice` has its times and its kind.
  static void add(Slice slice, const Subject& subject) noexcept;

 private:
  Time start_ = std::chrono::steady_clock::now();
  uint64_t first_ = 0;  // the number of slices before its own
};

}  // namespace lw::trace
