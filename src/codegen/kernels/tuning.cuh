// What the tuner needs on the device. Element is the type of the buffer at hand.
#pragma once

#include "scalar.cuh"

namespace lw {

enum class TuningTask : u64 { Fill, Compare, Delay };

struct TuningArgs {
  TuningTask task;
  u64 count;  // elements, or nanoseconds
  void* data;
  const void* expected;
  u32* largest;  // the bits of the largest error and of the largest expected magnitude
};

template <typename Element>
LW_DEVICE void run_tuning_task(const TuningArgs& args) {
  if (args.task == TuningTask::Delay) {
    // Holds the stream while the host queues the launches that are to be timed.
    const auto now = [] {
      u64 time;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
      return time;
    };
    for (const u64 start = now(); now() - start < args.count;) {
    }
    return;
  }
  Element* const data = static_cast<Element*>(args.data);
  float error = 0, magnitude = 0;
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < args.count; i += gridDim.x * blockDim.x) {
    if (args.task == TuningTask::Fill) {
      u64 mixed = (i + reinterpret_cast<u64>(data)) * 0x9E3779B97F4A7C15ull;
      mixed = (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9ull;
      if constexpr (sizeof(Element) == 1) {
        data[i] = Element(mixed >> 32 & 0xFE);  // never FP8's NaN
      } else {
        data[i] = narrow<Element>(float(i32(mixed >> 32)) * 0x1p-31f);
      }
    } else {
      const float x = widen(data[i]), y = widen(static_cast<const Element*>(args.expected)[i]);
      if (x != y && (x == x || y == y)) error = op_max(error, fabsf(x - y));
      if (y - y == 0) magnitude = fmaxf(magnitude, fabsf(y));
    }
  }
  if (args.task == TuningTask::Compare) {
    // As unsigned numbers, the bits of floats that are not negative keep their order, with NaN on top.
    atomicMax(args.largest, bits_as<u32>(error));
    atomicMax(args.largest + 1, bits_as<u32>(magnitude));
  }
}

}  // namespace lw
