// What the host passes to kernels beside their generated arguments. Both sides include it.
// Strides are in elements, for batch entry, head and row; for a convolution's input, for image, y and x.
#pragma once

namespace lw::kernels {

// x / value is x * multiplier >> shift, for x below 2^31.
struct Divisor {
  unsigned value;
  unsigned multiplier;
  unsigned shift;
};

struct Operand {
  void* data;
  unsigned strides[3];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array
};

// One of a convolution's spatial axes.
struct WindowAxis {
  unsigned size;
  Divisor results, taps;
  int stride, dilation, pad;
};

struct GemmParameters {
  Operand left;
  Operand right;
  unsigned m, n, k;  // of one matrix; a convolution has a matrix for each group
  Divisor heads;
  Divisor tiles_m, tiles_n;
  Divisor splits;  // blocks that share a tile
  unsigned right_is_weights;
  const void* scales;  // of weights in blocks
  const void* zeros;

  Divisor channels;
  WindowAxis x, y, z;

  // Without clusters, the blocks that share a tile leave their sums here, and a second launch adds them up.
  void* partials;
  unsigned joins_partials;
};

// A CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];  // NOLINT(modernize-avoid-c-arrays)
};

// Tiles are counted by the cluster.
struct PersistentGemmParameters {
  TensorMap left, right;
  GemmParameters gemm;
  unsigned cluster;  // 1 or 2 blocks
  unsigned tiles;
  unsigned steps;  // through K
  Divisor steps_in_a_tap;
  Divisor row_width;  // the rows of a tile for each line of a convolution's result
};

// As in ir/op.h.
constexpr int kPlainKey = 0;
constexpr int kHiddenKey = 2;

// See attention/tile.cuh.
enum class AttentionPass : unsigned { Attend, Flag, Repair, Join };  // NOLINT(performance-enum-size)
enum class KeySkipping : unsigned { Never, Always, IfEachRowSees };  // NOLINT(performance-enum-size)

// As ir::Past.
struct PastParameters {
  struct Place {
    unsigned offset, pitch;
  };
  const unsigned long long* tables;
  unsigned table_width;
  Divisor page_tokens;
  unsigned entry;
  Place keys, values;
  unsigned new_keys;  // those of the operands
};

struct AttentionParameters {
  Operand queries, keys, values, output;
  unsigned query_count, key_count, head_count;
  unsigned rows;          // queries of all entries and heads
  Divisor sharing_heads;  // for each head of keys
  Divisor joined_heads;   // in a tile: those, or 1
  Divisor heads;          // that have tiles of their own
  Divisor query_tiles, splits, slices;
  const unsigned* bounds;  // of packed sequences
  unsigned sequences;

  int band_first, band_last;  // of a key's position less its query's
  float floor;                // of a hidden score, from above
  KeySkipping skipping;
  unsigned scans_keys;
  AttentionPass pass;
  void* scratch;  // the splits' results, or a flag for each row
  PastParameters past;
  float steps_in_one, most_steps;  // as in ir::WeightSteps
};

// A unit of work is a tile or, with `mirrors`, two.
struct WarpgroupAttentionParameters {
  TensorMap queries, keys, values;
  AttentionParameters attention;
  unsigned units, mirrors;
  Divisor units_in_a_head;
};

// How the blocks of a reduction or a scan share each row.
struct Slicing {
  unsigned pass;
  unsigned count;    // of slices
  unsigned running;  // the slices that this pass has blocks for
  unsigned length;   // of a slice, in runs of lanes
  unsigned row_blocks;
};

struct RecurrenceTeams {
  int count;    // for each direction
  int members;  // blocks
  int units;    // of a member
  int span;     // the sequences that a team takes at a time
  int tile;     // the sequences that a group of threads takes: 1 or 4, or 8 for tensor cores
  int group;    // threads
  int pitch;    // of a state, and of a unit's weights, in shared memory
  int keeps_weights;
  int held;  // turns of a thread's loop over K whose weights are in its registers
};

struct RoutinePass {
  int number;
  int argument;
  RecurrenceTeams teams;
};

// In pinned memory, between a running loop and the host.
struct LoopProgress {
  volatile int should_stop;
  volatile int goes_on;
  volatile long long end;
};

// In device memory, between the rounds of a loop.
struct LoopState {
  static constexpr unsigned kMostMoves = 48;
  struct Move {
    char* to;
    const char* from;
    long long to_step, from_step;  // for each round
    unsigned long long width, height, to_pitch, from_pitch;
    long long is_for_next;
  };
  long long round, end;
  LoopProgress* progress;  // each of these four may be null
  long long* counter;
  const char* condition;
  const long long* failed_check;
  unsigned count;    // of moves
  unsigned arrived;  // blocks
  volatile int should_stop;
  Move moves[kMostMoves];  // NOLINT(modernize-avoid-c-arrays)
};

// Many small copies for one launch.
struct CopyList {
  static constexpr unsigned kMost = 64;

  struct Copy {
    char* to;
    const char* from;  // null for zeros
    unsigned bytes;
  };

  Copy copies[kMost];  // NOLINT(modernize-avoid-c-arrays)
  unsigned blocks_for_each;
};

}  // namespace lw::kernels
