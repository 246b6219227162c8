// Matmul and implicit-GEMM convolution with any pointwise epilogue.
//
// At small batches a layer takes a few microseconds and most of that is latency, so the kernel fetches its weights
// while its predecessor runs, loads the epilogue's operands ahead, and splits K over a cluster of blocks.
#pragma once

#include "gemm/tile_loader.cuh"
#if LW_LEVEL == 90
#include "gemm/warpgroup.cuh"
#endif

namespace lw {

template <typename Config, typename Epilogue, typename Args>
class TiledGemm {
  using T = typename Config::Element;
  using Sum = typename Config::Sum;
  static constexpr u32 kM = Config::kRows, kN = Config::kColumns, kStages = Config::kStages;
  static constexpr u32 kThreads = 32 * Config::kWarpsM * Config::kWarpsN;
  static constexpr u32 kTilesM = kM / Config::kWarpsM / 16, kTilesN = kN / Config::kWarpsN / 8;
  static constexpr u32 kStageBytes = (kM + kN) * kRowBytes;
  static constexpr u32 kAhead = kStages - 1;  // steps that are loaded ahead

  // The epilogue works on runs of kWidth columns, kBatch of them at a time in each thread.
  static constexpr u32 kWidth = Epilogue::kWidth;
  static constexpr u32 kPitch = kN + 8;
  static constexpr u32 kRuns = kM * kN / kWidth;
  static constexpr u32 kBatch = kRuns / kThreads < 4 ? kRuns / kThreads : 4;

 public:
  LW_DEVICE TiledGemm(const kernels::GemmParameters& p, const Args& args) : p_(p), args_(args) {
    extern __shared__ char memory[];
    shared_ = memory + (0 - shared_address(memory)) % 1024;
    split_ = blockIdx.x;
    u32 tile_n = divide(split_, p.splits);
    u32 tile_m = divide(tile_n, p.tiles_n);
    matrix_ = divide(tile_m, p.tiles_m);
    first_row_ = tile_m * kM;
    first_column_ = tile_n * kN;
    warp_row_ = threadIdx.x / 32 % Config::kWarpsM * kTilesM * 16;
    warp_column_ = threadIdx.x / 32 / Config::kWarpsM * kTilesN * 8;
    first_run_ = share_of(kRuns, split_);
    end_run_ = share_of(kRuns, split_ + 1);
  }

  LW_DEVICE void run() {
    u32 head = matrix_;
    const u32 entry = divide(head, p_.heads);
    const auto start_of = [&](const kernels::Operand& x) { return entry * x.strides[0] + head * x.strides[1]; };
    using Left = TileLoader<T, kM, kThreads, Config::kAligned, Config::kConvolves>;
    const Left left(p_, p_.left, Config::kConvolves ? matrix_ * p_.channels.value : start_of(p_.left), first_row_,
                    p_.m);
    const TileLoader<T, kN, kThreads, Config::kAligned, false> right(p_, p_.right, start_of(p_.right), first_column_,
                                                                     p_.n);

    const u32 all_steps = (p_.k + Left::kTileK - 1) / Left::kTileK;
    const u32 first = share_of(all_steps, split_);
    const u32 steps = share_of(all_steps, split_ + 1) - first;

    if (!p_.right_is_weights) wait_for_inputs();
    LW_FOR(step, kAhead) {
      if (step < steps) right.load(right_tile(step), first + step);
    }
    if (p_.right_is_weights) {
      if (first_row_ == 0) right.prefetch(first + kAhead, first + steps);
      wait_for_inputs();
    }
    LW_FOR(step, kAhead) {
      if (step < steps) left.load(left_tile(step), first + step);
      commit_copies();
    }
    load_epilogue(first_run_);

    u32 reading = 0, writing = kAhead;
    for (u32 step = 0; step < steps; ++step) {
      const auto load_ahead = [&] {
        if (step + kAhead < steps) {
          left.load(left_tile(writing), first + step + kAhead);
          right.load(right_tile(writing), first + step + kAhead);
        }
        commit_copies();
      };
      wait_for_copies<kAhead - 1>();
      multiply(reading, load_ahead);
      reading = reading + 1 == kStages ? 0 : reading + 1;
      writing = writing + 1 == kStages ? 0 : writing + 1;
    }
    finish();
  }

 private:
  LW_DEVICE char* left_tile(u32 stage) const { return shared_ + stage * kStageBytes; }
  LW_DEVICE char* right_tile(u32 stage) const { return left_tile(stage) + kM * kRowBytes; }

  LW_DEVICE u32 share_of(u32 total, u32 split) const {
    total *= split;
    return divide(total, p_.splits);
  }

  template <typename LoadAhead>
  LW_DEVICE void multiply(u32 stage, LoadAhead load_ahead) {
    const char* const left = left_tile(stage) + warp_row_ * kRowBytes;
    const char* const right = right_tile(stage) + warp_column_ * kRowBytes;
    if constexpr (Config::kMath != Math::Warpgroup) {
      __syncthreads();
      load_ahead();
      LW_FOR(k, Config::kSlices) {
        multiply_step<T, Config::kMath, Config::kIsRightTf32>(
            sums_, [&](u32 row, u32 half) { return left + swizzled(row, 2 * k + half); },
            [&](u32 column, u32 half) { return right + swizzled(column, 2 * k + half); });
      }
    } else {
#if LW_LEVEL == 90
      static_assert(kTilesM == 1 && Config::kWarpsM % 4 == 0);
      constexpr u32 kTiles = kTilesN < 8 ? kTilesN : 8;
      publish_to_tensor_cores();
      __syncthreads();
      u32 a[4][4];
      LW_FOR(k, 4) load_matrices(a[k], left + swizzled(threadIdx.x % 16, 2 * k + threadIdx.x / 16 % 2));
      LW_FOR(k, 4) LW_FOR(i, 4) a[k][i] = rounded<T>(a[k][i]);
      warpgroup_begin();
      const u64 descriptor = tile_descriptor(right);
      LW_FOR(k, 4) LW_FOR(part, kTilesN / kTiles) {
        const u32 bytes = part * kTiles * 8 * kRowBytes + k * 32;
        warpgroup_multiply<T, kTiles>(&sums_[0][part * kTiles], a[k], descriptor + bytes / 16);
      }
      warpgroup_commit();
      load_ahead();
      warpgroup_wait();
      LW_FOR(n, kTilesN) LW_FOR(i, 4) keep_after_wait(sums_[0][n][i]);
#endif
    }
  }

  // Calls visit(slot, place in the staged tile, row, run of columns) for this thread's next runs.
  template <typename Visit>
  LW_DEVICE void visit_runs(u32 first, Visit visit) {
    LW_FOR(slot, kBatch) {
      const u32 run = first + slot * kThreads + threadIdx.x;
      const u32 row = run / (kN / kWidth), column = run % (kN / kWidth) * kWidth;
      if (run < end_run_ && first_row_ + row < p_.m && first_column_ + column < p_.n) {
        visit(slot, row * kPitch + column, (Config::kConvolves ? 0 : matrix_ * p_.m) + first_row_ + row,
              ((Config::kConvolves ? matrix_ * p_.n : 0) + first_column_ + column) / kWidth);
      }
    }
  }

  LW_DEVICE void load_epilogue(u32 first) {
    visit_runs(first, [&](u32 slot, u32, u32 row, u32 run) { epilogues_[slot].load(args_, row, run); });
  }

  // Sums go through shared memory, which makes the stores contiguous and lets a cluster add its blocks' shares,
  // always in the same order.
  LW_DEVICE void finish() {
    Sum* const staged = reinterpret_cast<Sum*>(shared_);
    __syncthreads();
    LW_FOR(m, 2 * kTilesM) LW_FOR(n, kTilesN) {
      const Sum pair[2] = {sums_[m / 2][n][m % 2 * 2], sums_[m / 2][n][m % 2 * 2 + 1]};
      store<false>(
          staged + (warp_row_ + 8 * m + threadIdx.x % 32 / 4) * kPitch + warp_column_ + 8 * n + threadIdx.x % 4 * 2,
          pair);
    }
    const bool is_shared = LW_LEVEL >= 90 && p_.splits.value > 1;
    if (!is_shared) __syncthreads();
#if LW_LEVEL >= 90
    if (is_shared) cluster_arrive(), cluster_wait();
#endif

    for (u32 first = first_run_; first < end_run_; first += kBatch * kThreads) {
      if (first != first_run_) load_epilogue(first);
      Sum totals[kBatch][kWidth];
      if (!is_shared) visit_runs(first, [&](u32 slot, u32 place, u32, u32) { load(totals[slot], staged + place); });
#if LW_LEVEL >= 90
      if (is_shared) {
        visit_runs(first, [&](u32 slot, u32 place, u32, u32) {
          Sum shares[8][kWidth];
          LW_FOR(block, 8) load(shares[block], in_block(staged + place, block), block < p_.splits.value);
          LW_FOR(i, kWidth) totals[slot][i] = shares[0][i];
          LW_FOR(block, 7) LW_FOR(i, kWidth) totals[slot][i] += shares[block + 1][i];
        });
      }
#endif
      visit_runs(first,
                 [&](u32 slot, u32, u32 row, u32 run) { epilogues_[slot].finish(args_, row, run, totals[slot]); });
    }
#if LW_LEVEL >= 90
    // A block's shared memory must outlast its neighbours' reads.
    if (is_shared) cluster_leave(), cluster_wait();
#endif
  }

  const kernels::GemmParameters& p_;
  const Args& args_;
  char* shared_;
  u32 split_, matrix_, first_row_, first_column_, warp_row_, warp_column_, first_run_, end_run_;
  Sum sums_[kTilesM][kTilesN][4] = {};
  Epilogue epilogues_[kBatch];
};

}  // namespace lw
