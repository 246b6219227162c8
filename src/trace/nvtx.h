// Ranges in the NVTX domain "Laneway".
#pragma once

#include <cstdint>

namespace lw::trace {

// Whether a tool such as Nsight Systems has attached itself. The first call makes it a listener.
bool has_nvtx_tool();

class NvtxRange {
 public:
  void begin(const char* label, bool may_end_on_another_thread);

  // Does nothing unless it has begun.
  void end() const;

 private:
  enum class State : uint8_t { Unused, Pushed, Started };

  State state_ = State::Unused;
  uint64_t id_ = 0;
};

}  // namespace lw::trace
