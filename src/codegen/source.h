// Kernel source, and the arguments that go with it.
#pragma once

#include <string>
#include <vector>

#include "plan/interpreter.h"

namespace lw::codegen {

// What kernels are compiled for.
struct Target {
  int architecture = 75;  // 90 for sm_90
  int level = 75;         // the newest architecture whose features may be used
  size_t shared_bytes = size_t{64} * 1024;

  // Uses no more than sm_75 offers, on whichever GPU.
  Target oldest_paths() const { return {architecture}; }
  bool has_tf32() const { return level >= 80; }
  bool has_clusters() const { return level >= 90; }
  bool has_dependent_launch() const { return level >= 90; }
  bool has_warpgroups() const { return level == 90; }
};

// The generated `struct Args`, 8 bytes a member: the buffers that are read, the output, any scratch, the status, then
// sizes.
struct Arguments {
  std::vector<plan::BufferId> buffers;
  std::vector<ir::Expr> sizes;
  // The output's slot in the status comes last. It is packed with the addresses, so that alike steps tune as one.
  std::optional<int> range_slot;

  // With the sizes filled in, and room for the rest.
  std::vector<int64_t> pack_sizes(std::span<const int64_t> values) const;
  void pack_addresses(const plan::Frame& frame, std::span<int64_t> packed) const;
};

// No name or other text from a model appears in it. A kernel's entry point is kEntryPoint.
struct Source {
  std::string text;
  Arguments arguments;
};

constexpr const char* kEntryPoint = "laneway_kernel";

constexpr const char* kCopySource = "#include \"copy.cuh\"\n";
constexpr const char* kNextRoundSource = "#include \"next_round.cuh\"\n";

// The name in kernels/scalar.cuh of the type in memory.
std::string_view stored_type(DType type);
std::string_view register_type(DType type);
std::string literal(ir::Number value, DType type);

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// `struct Fused`, for a GEMM's epilogue or a score function. An instance serves `width` neighbouring columns, from
// column width * run:
//   load(args, row, run)                 all that does not need the accumulators
//   finish(args, row, run, accumulators) stores the results or, for a score, puts them in the accumulators' place
// The accumulators are the products of `factors`.
enum class FusedRole : uint8_t { Epilogue, GemvEpilogue, Score };
Source generate_fused(const plan::Plan& plan, const plan::Kernel& kernel, FusedRole role, int width,
                      std::initializer_list<plan::BufferId> factors = {});

}  // namespace lw::codegen
