// The last kernel of a loop's body. It moves what the round has given and what the next one needs, and tells the
// graph whether there is a next one.
#pragma once

#include "parameters.cuh"

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

namespace lw {

template <typename Word>
__device__ __forceinline__ void move_words(const kernels::LoopState::Move& move, char* to, const char* from,
                                           unsigned thread, unsigned threads) {
  const unsigned long long width = move.width / sizeof(Word);
  for (unsigned long long i = thread; i < width * move.height; i += threads) {
    const unsigned long long row = move.height == 1 ? 0 : i / width, column = i - row * width;
    reinterpret_cast<Word*>(to + row * move.to_pitch)[column] =
        reinterpret_cast<const Word*>(from + row * move.from_pitch)[column];
  }
}

// The last block has no move. It asks the host whether to stop, which takes as long as one.
extern "C" __global__ void laneway_kernel(kernels::LoopState* state, unsigned long long handle,
                                          unsigned blocks_for_each) {
  const long long round = state->round;
  const unsigned number = blockIdx.x / blocks_for_each;
  if (blockIdx.x + 1 == gridDim.x) {
    if (threadIdx.x == 0 && state->progress != nullptr) state->should_stop = state->progress->should_stop;
  } else if (number < state->count) {
    const kernels::LoopState::Move move = state->moves[number];
    const long long entry = round + move.is_for_next;
    char* const to = move.to + entry * move.to_step;
    const char* const from = move.from + entry * move.from_step;
    const auto all = reinterpret_cast<unsigned long long>(to) | reinterpret_cast<unsigned long long>(from) |
                     move.width | move.to_pitch | move.from_pitch;
    const unsigned thread = blockIdx.x % blocks_for_each * blockDim.x + threadIdx.x;
    const unsigned threads = blocks_for_each * blockDim.x;
    if (entry < state->end) {
      if (all % 16 == 0) {
        move_words<uint4>(move, to, from, thread, threads);
      } else if (all % 4 == 0) {
        move_words<unsigned>(move, to, from, thread, threads);
      } else {
        move_words<char>(move, to, from, thread, threads);
      }
    }
  }

  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  if (atomicInc(&state->arrived, gridDim.x - 1) != gridDim.x - 1) return;
  __threadfence();
  state->round = round + 1;
  if (state->counter != nullptr) *state->counter = round + 1;
  const bool goes_on = state->condition == nullptr || *state->condition != 0;
  const bool has_failed = state->failed_check != nullptr && *state->failed_check != 0;
  const bool is_last = !goes_on || has_failed || round + 1 == state->end || state->should_stop != 0;
  if (is_last && state->progress != nullptr) {
    state->progress->end = round + 1;
    state->progress->goes_on = goes_on;
  }
  cudaGraphSetConditional(handle, !is_last);
}

}  // namespace lw
