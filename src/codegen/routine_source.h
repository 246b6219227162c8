// The kernels of sorts, scatters and suppressions.
#pragma once

#include "codegen/source.h"

namespace lw::codegen {

// One launch of a routine's kernel.
struct Pass {
  struct Parameters {
    int32_t number = 0;
    int32_t argument = 0;
  };

  Parameters parameters;  // the kernel takes them before its Args
  int64_t blocks = 1;
  int threads = 1;
  bool threads_cooperate = false;  // they stride over their block's work, so the host needs only one
};

// It depends on the routine's kind and element type alone. `Args::run(number, argument, Block)` is one thread's work,
// and without an entry point the source compiles for the host.
Source generate_routine(const plan::Plan& plan, const plan::Routine& routine, bool has_entry_point = true);

// In order; none if the result is empty.
std::vector<Pass> passes_of(const plan::Routine& routine, std::span<const int64_t> sizes);

}  // namespace lw::codegen
