// The kernels of the IR's routines.
#pragma once

#include "codegen/kernels/parameters.cuh"
#include "codegen/source.h"

namespace lw::codegen {

constexpr int kRecurrenceThreads = 512;

// One launch of a routine's kernel.
struct Pass {
  kernels::RoutinePass parameters;  // the kernel takes them before its Args
  int64_t blocks = 1;
  int threads = 1;
  bool threads_cooperate = false;  // they stride over their block's work, so the host needs only one
  size_t shared_bytes = 0;
  bool blocks_cooperate = false;
};

Pass thread_for_each(int64_t items, int64_t number, int64_t argument = 0);

// What passes are laid out for. The host runs one block after another, each as one thread.
struct Machine {
  int multiprocessors = 1;
  size_t shared_bytes = Target().shared_bytes;
  bool is_host = true;
  bool has_fast_tf32 = false;  // three products on tensor cores take less time than one without
};

// It does not depend on free sizes. Without an entry point the source compiles for the host, and `work` does one
// thread's: it takes a Block, and then the kernel's parameters. A recurrence may have its `teams` written in.
Source generate_routine(const plan::Plan& plan, const plan::Routine& routine, bool has_entry_point = true,
                        const std::optional<kernels::RecurrenceTeams>& teams = {});

// Whether a pass may ask for shared memory. The kernel then declares none of its own.
bool takes_shared_memory(const plan::Routine& routine);

// In order; none if the result is empty.
std::vector<Pass> passes_of(const plan::Plan& plan, const plan::Routine& routine, std::span<const int64_t> sizes,
                            const Machine& machine = {});

}  // namespace lw::codegen
