// Matmul of a few rows with weights, which takes as long as reading those. They go from memory straight into the
// registers that mma.sync takes as its left operand, and the rows are its right one.
//
// A block's warps share K. A thread has whole runs of 16 bytes: the order along K is free, if both operands have it.
// With fewer than eight rows, each takes several of mma's, for a part of K each. A warp then loads whole lines.
// Blocks take tiles in turn, and load a pass ahead. The first comes while the kernel before still runs.
#pragma once

#include "gemm/block_weights.cuh"

namespace lw {

// In PackedWeights' place.
template <typename Config>
class PlainWeights {
 public:
  static constexpr bool kIsInterleaved = false;

  LW_DEVICE void fetch(const kernels::GemmParameters& p, u32 row, u32 k) {
    raw_ =
        load_once(static_cast<const typename Config::Element*>(p.right.data) + (row * p.right.strides[2] + k), k < p.k);
  }

  LW_DEVICE void unpack_chunk(u32 (&words)[4], u32) const {
    LW_FOR(i, 4) words[i] = Config::kIsRightTf32 ? unpacked(raw_.elements[i]) : raw_.elements[i];
  }

 private:
  Pack<u32, 4> raw_;
};

template <typename Config, typename Epilogue, typename Args>
class StreamingGemm {
  using T = typename Config::Element;
  static constexpr u32 kM = Config::kRows, kN = Config::kColumns, kWarps = Config::kWarpsN, kStages = Config::kStages;
  static constexpr u32 kParts = kM < 8 ? 8 / kM : 1, kLanes = 4 * kParts;  // along K
  static constexpr u32 kTilesM = kM * kParts / 8, kTilesN = kN * kParts / 16, kThreads = 32 * kWarps;
  static constexpr u32 kShares = kWarps * kParts;  // of each sum

  // Along K: 16 bytes of a row, a thread's weights in a stage, and a block's in all stages.
  static constexpr u32 kChunk = 16 / sizeof(T), kRun = Config::kRun, kPass = kLanes * kRun * kWarps * kStages;
  static constexpr u32 kChunks = kRun / kChunk;
  using Weights = Either<Config::kBits == 0, PlainWeights<Config>, PackedWeights<Config, kRun>>;

  // So many chunks of each row are loaded together, since each wait for them is a trip to L2.
  static constexpr u32 kMostLoads = Config::kBits == 0 && kIsHalf<T> ? 8 : 4, kLoaded = kMostLoads / kTilesM;
  // Products that add to the same sums wait for each other.
  static constexpr u32 kChains = kTilesM * kTilesN == 1 ? 2 : 1;

  static constexpr u32 kWidth = Epilogue::kWidth, kRuns = kM * kN / kWidth;
  static constexpr u32 kPitch = kN + 4;  // keeps a warp's sums in different banks

 public:
  LW_DEVICE StreamingGemm(const kernels::GemmParameters& p, const Args& args)
      : p_(p), args_(args), passes_((p.k + kPass - 1) / kPass), tiles_(p.tiles_m.value * p.tiles_n.value) {
    extern __shared__ __align__(16) char memory[];
    staged_ = reinterpret_cast<float*>(memory);
  }

  LW_DEVICE void run() {
    start_loading();
    wait_for_inputs();
    multiply_tiles(static_cast<const T*>(p_.left.data));
  }

  // `prologue(to, row)` waits for the inputs, and computes a row of the left operand.
  template <typename Prologue>
  LW_DEVICE void run(Prologue prologue) {
    T* const left = reinterpret_cast<T*>(staged_ + kShares * kM * kPitch);
    start_loading();
    LW_ROLLED for (u32 row = 0; row < p_.m; ++row) prologue(left, row);
    __syncthreads();
    multiply_tiles(left);
  }

 private:
  struct Position {
    u32 tile, pass;
  };

  // Tiles that have the same weights run at the same time.
  LW_DEVICE u32 first_column(u32 tile) const { return divide(tile, p_.tiles_m) * kN; }
  LW_DEVICE u32 first_row(u32 tile) const { return divide(tile, p_.tiles_m), tile * kM; }

  static LW_DEVICE u32 own_k(u32 pass, u32 stage) {
    return pass * kPass + ((stage * kWarps + threadIdx.x / 32) * kLanes + threadIdx.x % kLanes) * kRun;
  }

  LW_DEVICE void fetch(u32 stage) {
    const u32 column = first_column(next_.tile) + threadIdx.x % 32 / kLanes;
    const u32 k = next_.tile < tiles_ ? own_k(next_.pass, stage) : p_.k;
    LW_FOR(n, 2 * kTilesN) weights_[stage][n].fetch(p_, min(column + 8 / kParts * n, p_.n - 1), k);
  }

  LW_DEVICE void start_loading() {
    next_ = {blockIdx.x, 0};
    LW_FOR(stage, kStages) fetch(stage);
  }

  LW_DEVICE void multiply_tiles(const T* left) {
    typename Epilogue::Watch watch(args_);
    LW_ROLLED for (u32 tile = blockIdx.x; tile < tiles_; tile += gridDim.x) {
      // The last warps have the least of K.
      const u32 own_run = kThreads - 1 - threadIdx.x;
      Epilogue epilogue;
      visit_run(tile, own_run, [&](u32, u32 row, u32 run) { epilogue.load(args_, row, run); });
      float sums[kChains][kTilesN][kTilesM][4] = {};
      LW_ROLLED for (u32 pass = 0; pass < passes_; ++pass) {
        if (++next_.pass == passes_) next_ = {next_.tile + gridDim.x, 0};
        multiply_pass(sums, left, first_row(tile), pass);
      }

      if (tile != blockIdx.x) __syncthreads();
      stage(sums);
      __syncthreads();
      LW_ROLLED for (u32 number = own_run; number < kRuns; number += kThreads) {
        visit_run(tile, number, [&](u32 place, u32 row, u32 run) {
          if (kRuns > kThreads && number != own_run) epilogue.load(args_, row, run);
          float totals[kWidth] = {};
          LW_FOR(i, kShares) {
            float share[kWidth];
            load(share, staged_ + i * kM * kPitch + place);
            LW_FOR(j, kWidth) totals[j] += share[j];
          }
          epilogue.finish(args_, watch, row, run, totals);
        });
      }
    }
  }

  // Products of different parts of K are dropped.
  LW_DEVICE void stage(const float (&sums)[kChains][kTilesN][kTilesM][4]) const {
    const u32 column = threadIdx.x % 32 / 4, part = column % kParts;
    float* const share = staged_ + (threadIdx.x / 32 * kParts + part) * kM * kPitch;
    LW_FOR(n, kTilesN) LW_FOR(m, kTilesM) LW_FOR(i, 4) {
      const u32 row = 8 * m + threadIdx.x % 4 * 2 + i % 2;
      const float sum = kChains > 1 ? sums[0][n][m][i] + sums[kChains - 1][n][m][i] : sums[0][n][m][i];
      if (row % kParts == part) share[row / kParts * kPitch + (16 * n + i / 2 * 8 + column) / kParts] = sum;
    }
  }

  // Calls visit(place among the staged sums, row, run of columns), if the result has that run of the tile.
  template <typename Visit>
  LW_DEVICE void visit_run(u32 tile, u32 number, Visit visit) const {
    const u32 row = number / (kN / kWidth), column = number % (kN / kWidth) * kWidth;
    if (number < kRuns && first_row(tile) + row < p_.m && first_column(tile) + column < p_.n)
      visit(row * kPitch + column, first_row(tile) + row, (first_column(tile) + column) / kWidth);
  }

  LW_DEVICE void multiply_pass(float (&sums)[kChains][kTilesN][kTilesM][4], const T* left, u32 row, u32 pass) {
    row += threadIdx.x % 32 / kLanes;
    Fetched<T, kChunk> rows[kLoaded][kTilesM];
    LW_FOR(step, kStages * kChunks) {
      LW_FOR(i, kLoaded) LW_FOR(m, kTilesM) {
        if (step % kLoaded != 0 || step + i >= kStages * kChunks) continue;
        const u32 k = own_k(pass, (step + i) / kChunks) + (step + i) % kChunks * kChunk;
        rows[i][m].fetch(left + ((row + 8 * m) * p_.left.strides[2] + k), row + 8 * m < p_.m && k < p_.k);
      }
      u32 x[kTilesM][4];
      LW_FOR(m, kTilesM) {
        const u32(&words)[4] = rows[step % kLoaded][m].raw.elements;
        LW_FOR(i, 4) {
          x[m][i] = Weights::kIsInterleaved ? __byte_perm(words[i / 2], words[i / 2 + 2], i % 2 == 0 ? 0x5410 : 0x7632)
                                            : words[i];
        }
      }
      LW_FOR(n, kTilesN) {
        u32 low[4], high[4];
        weights_[step / kChunks][2 * n].unpack_chunk(low, step % kChunks);
        weights_[step / kChunks][2 * n + 1].unpack_chunk(high, step % kChunks);
        LW_FOR(half, 2) LW_FOR(m, kTilesM) {
          const u32 a[4] = {low[2 * half], high[2 * half], low[2 * half + 1], high[2 * half + 1]};
          if constexpr (Config::kMath == Math::Split) {
            split_multiply<T>(sums[half % kChains][n][m], a, x[m][2 * half], x[m][2 * half + 1]);
          } else {
            warp_multiply<T>(sums[half % kChains][n][m], a, x[m][2 * half], x[m][2 * half + 1]);
          }
        }
      }
      if (step % kChunks == kChunks - 1) fetch(step / kChunks);
    }
  }

  const kernels::GemmParameters& p_;
  const Args& args_;
  const u32 passes_, tiles_;
  float* staged_;
  Position next_;  // of what was last fetched
  Weights weights_[kStages][2 * kTilesN];
};

}  // namespace lw
