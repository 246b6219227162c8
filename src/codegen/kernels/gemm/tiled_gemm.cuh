// Matmul and implicit-GEMM convolution with any pointwise epilogue.
//
// At small batches a layer takes a few microseconds and most of that is latency, so the kernel fetches its weights
// while its predecessor runs, loads the epilogue's operands ahead, and splits K over several blocks.
#pragma once

#include "gemm/block_weights.cuh"
#include "gemm/joined_groups.cuh"
#include "gemm/tile_loader.cuh"
#if LW_LEVEL == 90
#include "hopper.cuh"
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
  static constexpr bool kHasClusters = LW_LEVEL >= 90;
  static constexpr u32 kAhead = kStages - 1;  // steps that are loaded ahead

  // The epilogue works on runs of kWidth columns, kBatch of them at a time in each thread.
  static constexpr u32 kWidth = Epilogue::kWidth;
  static constexpr u32 kRuns = kM * kN / kWidth;
  static constexpr u32 kMostRuns = kM * kN >= 128 * 128 && Config::kBlocks > 1 ? 2 : 4;  // that registers allow
  static constexpr u32 kBatch = kRuns / kThreads < kMostRuns ? kRuns / kThreads : kMostRuns;

 public:
  LW_DEVICE TiledGemm(const kernels::GemmParameters& p, const Args& args) : p_(p), args_(args) {
    extern __shared__ __align__(1024) char memory[];  // as wgmma's swizzle needs
    shared_ = memory;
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
    if (!kHasClusters && p_.joins_partials) {
      wait_for_inputs();
      load_epilogue(first_run_);
      return finish_runs([&](u32 block) { return partials_of(blockIdx.x - split_ + block); });
    }
    u32 head = matrix_;
    const u32 entry = divide(head, p_.heads);
    const auto start_of = [&](const kernels::Operand& x) { return entry * x.strides[0] + head * x.strides[1]; };
    using Left = TileLoader<T, kM, kThreads, Config::kAligned, Config::kAxes>;
    Left left(p_, p_.left, Config::kConvolves ? matrix_ * p_.channels.value : start_of(p_.left), first_row_, p_.m);
    using Right = Either<Config::kBits == 0, TileLoader<T, kN, kThreads, Config::kAligned, 0>,
                         PackedTileLoader<Config, kThreads>>;
    Right right(p_, p_.right, start_of(p_.right), first_column_, p_.n);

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
      left.deliver(left_tile(reading));
      right.deliver(right_tile(reading));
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
      // Turing's next step waits in registers, which leaves too few for the operands of several slices.
      constexpr u32 kUnrolled = Config::kMath == Math::Fma && LW_LEVEL < 80 ? 1 : Config::kSlices;
#pragma unroll kUnrolled
      for (u32 k = 0; k < Config::kSlices; ++k) {
        multiply_step<T, Config::kMath, Config::kIsRightTf32>(
            sums_, [&](u32 row, u32 half) { return left + swizzled(row, 2 * k + half); },
            [&](u32 column, u32 half) { return right + swizzled(column, 2 * k + half); });
      }
    } else {
#if LW_LEVEL == 90
      static_assert(kTilesM == 1 && Config::kWarpsM % 4 == 0);
      publish_to_tensor_cores();
      __syncthreads();
      u32 a[4][4];
      LW_FOR(k, 4) load_matrices(a[k], left + swizzled(threadIdx.x % 16, 2 * k + threadIdx.x / 16 % 2));
      LW_FOR(k, 4) LW_FOR(i, 4) a[k][i] = rounded<T>(a[k][i]);
      warpgroup_begin();
      const TileDescriptor<kRowBytes> descriptor(shared_address(right));
      LW_FOR(k, 4) Config::multiply(sums_[0], a[k], descriptor.at(32 * k), true);
      warpgroup_commit();
      load_ahead();
      warpgroup_wait();
      pin(sums_);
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
        visit(slot, place_of(row, column), (Config::kConvolves ? 0 : matrix_ * p_.m) + first_row_ + row,
              ((Config::kConvolves ? matrix_ * p_.n : 0) + first_column_ + column) / kWidth);
      }
    }
  }

  LW_DEVICE void load_epilogue(u32 first) {
    visit_runs(first, [&](u32 slot, u32, u32 row, u32 run) { epilogues_[slot].load(args_, row, run); });
  }

  // Runs of 8 columns are permuted, so that the pairs that four rows write fall in different banks.
  static LW_DEVICE u32 place_of(u32 row, u32 column) { return row * kN + (column ^ row % 4 * 8 % kN); }

  LW_DEVICE Sum* partials_of(u32 block) const { return static_cast<Sum*>(p_.partials) + block * kM * kN; }

  // Sums go through memory, which makes the stores contiguous and lets the blocks that share a tile add their shares.
  LW_DEVICE void finish() {
    const bool is_shared = p_.splits.value > 1;
    const auto stage = [&](Sum* to) {
      LW_FOR(m, 2 * kTilesM) LW_FOR(n, kTilesN) {
        const Sum pair[2] = {sums_[m / 2][n][m % 2 * 2], sums_[m / 2][n][m % 2 * 2 + 1]};
        store<false>(
            to + place_of(warp_row_ + 8 * m + threadIdx.x % 32 / 4, warp_column_ + 8 * n + threadIdx.x % 4 * 2), pair);
      }
    };
    if (!kHasClusters && is_shared) return stage(partials_of(blockIdx.x));
    __syncthreads();
    stage(reinterpret_cast<Sum*>(shared_));
    if (!is_shared) __syncthreads();
#if LW_LEVEL >= 90
    if (is_shared) cluster_arrive(), cluster_wait();
    finish_runs([&](u32 block) { return in_block(reinterpret_cast<const Sum*>(shared_), block); });
    // A block's shared memory must outlast its neighbours' reads.
    if (is_shared) cluster_leave(), cluster_wait();
#else
    finish_runs([&](u32) { return reinterpret_cast<const Sum*>(shared_); });
#endif
  }

  // sums_of(i) is the share of the ith block. They are always added in the same order.
  template <typename SumsOf>
  LW_DEVICE void finish_runs(SumsOf sums_of) {
    typename Epilogue::Watch watch(args_);
    for (u32 first = first_run_; first < end_run_; first += kBatch * kThreads) {
      if (first != first_run_) load_epilogue(first);
      Sum totals[kBatch][kWidth];
      if (p_.splits.value == 1) {
        visit_runs(first,
                   [&](u32 slot, u32 place, u32, u32) { load(totals[slot], reinterpret_cast<Sum*>(shared_) + place); });
      } else {
        visit_runs(first, [&](u32 slot, u32 place, u32, u32) {
          Sum shares[8][kWidth];
          LW_FOR(block, 8) load(shares[block], sums_of(block) + place, block < p_.splits.value);
          LW_FOR(i, kWidth) totals[slot][i] = shares[0][i];
          LW_FOR(block, 7) LW_FOR(i, kWidth) totals[slot][i] += shares[block + 1][i];
        });
      }
      visit_runs(first, [&](u32 slot, u32, u32 row, u32 run) {
        keep_groups_apart<Config, kWidth>(p_, row, run, totals[slot]);
        epilogues_[slot].finish(args_, watch, row, run, totals[slot]);
      });
    }
  }

  const kernels::GemmParameters& p_;
  const Args& args_;
  char* shared_;
  u32 split_, matrix_, first_row_, first_column_, warp_row_, warp_column_, first_run_, end_run_;
  Sum sums_[kTilesM][kTilesN][4] = {};
  Epilogue epilogues_[kBatch];
};

}  // namespace lw
