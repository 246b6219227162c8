// The threads of one block, as the kernels of routines see them. On the host a block has one thread, so loops that
// stride over a block do all of its work there too.
#pragma once

#include "parameters.cuh"
#include "scalar.cuh"

#ifdef __CUDACC_RTC__
#define LW_SHARED __shared__
#else
#define LW_SHARED static thread_local
#endif

namespace lw {

struct Block {
  i32 number;
  i32 thread;
  i32 threads;

  // For a pass that has a thread for each item.
  LW_DEVICE i32 item() const { return number * threads + thread; }

  LW_DEVICE void sync() const {
#ifdef __CUDACC_RTC__
    __syncthreads();
#endif
  }

  LW_DEVICE void sync_warp() const {
#ifdef __CUDACC_RTC__
    __syncwarp();
#endif
  }
};

// As much as the pass has asked for.
LW_DEVICE void* shared_memory() {
#ifdef __CUDACC_RTC__
  extern __shared__ Pack<u64, 2> dynamic_shared[];
#else
  static thread_local Pack<u64, 2> dynamic_shared[4096];
#endif
  return dynamic_shared;
}

// The order of these cannot change the result.
LW_DEVICE void raise_to(i32* place, i32 value) {
#ifdef __CUDACC_RTC__
  atomicMax(place, value);
#else
  *place = op_max(*place, value);
#endif
}

LW_DEVICE void add_to(i32* place, i32 value) {
#ifdef __CUDACC_RTC__
  atomicAdd(place, value);
#else
  *place += value;
#endif
}

LW_DEVICE void set_bits(u64* place, u64 bits) {
#ifdef __CUDACC_RTC__
  atomicOr(place, bits);
#else
  *place |= bits;
#endif
}

}  // namespace lw
