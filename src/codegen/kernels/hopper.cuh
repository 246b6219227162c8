// What sm_90a has for kernels in which some warps load and others multiply: barriers, TMA and wgmma.
#pragma once

#include "hardware.cuh"

namespace lw {

constexpr u32 kWarpgroup = 128;  // threads

// Swizzles repeat every 1024 bytes, and go by the address.
LW_DEVICE char* aligned_shared_memory() {
  extern __shared__ __align__(1024) char aligned_memory[];
  return aligned_memory;
}

// The shuffle tells the compiler that a warp takes one branch, so that it keeps descriptors in uniform registers.
LW_DEVICE u32 uniform(u32 x) { return __shfl_sync(~0u, x, 0); }
LW_DEVICE u32 warpgroup_number() { return uniform(threadIdx.x / kWarpgroup); }

template <u32 kCount>
LW_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <u32 kCount>
LW_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Barriers

LW_DEVICE void named_wait(u32 barrier, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

LW_DEVICE void named_arrive(u32 barrier, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// An mbarrier, by its address in shared memory.
struct Barrier {
  u32 address;

  LW_DEVICE Barrier operator[](u32 i) const { return {address + 8 * i}; }

  LW_DEVICE void initialise(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  LW_DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  LW_DEVICE void arrive_in(u32 block) const {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; "
        "}" ::"r"(address),
        "r"(block)
        : "memory");
  }

  // The phase then also waits for TMA to bring so much.
  LW_DEVICE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // For the end of the phase with this parity. A new barrier is just past an odd one.
  LW_DEVICE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

LW_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// A place in a ring of stages, with the parity of the lap.
template <u32 kStages>
struct Ring {
  u32 stage = 0;
  u32 lap = 0;

  LW_DEVICE void advance() {
    if (++stage == kStages) stage = 0, lap ^= 1;
  }

  LW_DEVICE void skip(u32 count) {
    lap ^= (stage + count) / kStages % 2;
    stage = (stage + count) % kStages;
  }
};

// TMA. What lies outside a tensor reads as zeros.

using kernels::TensorMap;

struct Coordinates {
  i32 x, y, z, w;  // innermost first
  i32 volume = 0;  // a fifth, for a convolution with depth
};

LW_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

#define LW_BOX_OPERANDS "r"(to), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address)

LW_DEVICE void load_box(u32 to, const TensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::LW_BOX_OPERANDS
      : "memory");
}

// To the same place in both blocks of a cluster.
LW_DEVICE void load_box_for_pair(u32 to, const TensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2, %3, %4, %5}], [%6], %7;" ::LW_BOX_OPERANDS,
      "h"(u16(3))
      : "memory");
}

// One tap of successive windows of a convolution, from the window whose corner is `at`.
LW_DEVICE void load_tap(u32 to, const TensorMap& map, Coordinates at, u32 x, u32 y, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::LW_BOX_OPERANDS,
      "h"(u16(x)), "h"(u16(y))
      : "memory");
}

LW_DEVICE void load_tap(u32 to, const TensorMap& map, Coordinates at, u32 x, u32 y, u32 z, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%2, %3, %4, %5, %7}], [%6], {%8, %9, %10};" ::LW_BOX_OPERANDS,
      "r"(at.volume), "h"(u16(x)), "h"(u16(y)), "h"(u16(z))
      : "memory");
}

#undef LW_BOX_OPERANDS

// wgmma. The instruction lists all its registers, so codegen/wgmma_source.cpp writes it out for each kernel.

LW_DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
LW_DEVICE void warpgroup_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
LW_DEVICE void warpgroup_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// For all but the latest kPending groups.
template <int kPending = 0>
LW_DEVICE void warpgroup_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Rows of kBytes under the swizzle of that width. A transposed tile has its next kBytes of each row `slab_bytes` on.
template <u32 kBytes>
class TileDescriptor {
 public:
  explicit LW_DEVICE TileDescriptor(u32 address, u32 slab_bytes = 16)
      : low_((address >> 4 & 0x3FFF) | slab_bytes >> 4 << 16) {}

  LW_DEVICE u64 at(u32 byte) const {
    constexpr u32 kHigh = 8 * kBytes >> 4 | (kBytes == 128 ? 1u : kBytes == 64 ? 2u : 3u) << 30;
    return u64(kHigh) << 32 | low_ + byte / 16;
  }

 private:
  u32 low_;
};

// Keeps the compiler from moving a use of these registers across a wait or a fence.
LW_DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
LW_DEVICE void pin(i32& x) { asm volatile("" : "+r"(x)::"memory"); }
LW_DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }

template <typename T, int kCount>
LW_DEVICE void pin(T (&values)[kCount]) {
  LW_FOR(i, kCount) pin(values[i]);
}

}  // namespace lw
