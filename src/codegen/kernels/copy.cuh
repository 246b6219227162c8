// One launch copies many small tensors, in device memory or pinned.
#pragma once

#include "parameters.cuh"

namespace lw {

// Gives the number of bytes that it has covered.
template <typename Word>
__device__ __forceinline__ unsigned copy_words(const kernels::CopyList::Copy& copy, unsigned first_byte,
                                               unsigned thread, unsigned threads) {
  const unsigned end = copy.bytes / sizeof(Word);
  for (unsigned i = first_byte / sizeof(Word) + thread; i < end; i += threads)
    reinterpret_cast<Word*>(copy.to)[i] = copy.from == nullptr ? Word{} : reinterpret_cast<const Word*>(copy.from)[i];
  return end * sizeof(Word);
}

extern "C" __global__ void laneway_kernel(const __grid_constant__ kernels::CopyList list) {
  const kernels::CopyList::Copy copy = list.copies[blockIdx.x / list.blocks_for_each];
  const unsigned thread = blockIdx.x % list.blocks_for_each * blockDim.x + threadIdx.x;
  const unsigned threads = list.blocks_for_each * blockDim.x;
  const auto both = reinterpret_cast<unsigned long long>(copy.to) | reinterpret_cast<unsigned long long>(copy.from);
  unsigned done = 0;
  if (both % 16 == 0) {
    done = copy_words<uint4>(copy, 0, thread, threads);
  } else if (both % 4 == 0) {
    done = copy_words<unsigned>(copy, 0, thread, threads);
  }
  copy_words<char>(copy, done, thread, threads);
}

}  // namespace lw
