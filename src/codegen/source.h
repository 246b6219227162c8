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
  std::optional<Arguments> of_prologue;  // the kernel's last parameter
};

constexpr const char* kEntryPoint = "laneway_kernel";

constexpr const char* kCopySource = "#include \"copy.cuh\"\n";
constexpr const char* kNextRoundSource = "#include \"next_round.cuh\"\n";

// The name in kernels/scalar.cuh of the type in memory.
std::string_view stored_type(DType type);
std::string_view register_type(DType type);
std::string literal(ir::Number value, DType type);

// As in kernels/hardware.cuh.
enum class Math : uint8_t { Fma, Split, Warp, Warpgroup };

constexpr bool rounds_float32(Math math) { return math == Math::Warp || math == Math::Warpgroup; }
std::string_view name_of(Math math);

// Warp, or Fma where tensor cores cannot serve.
Math warp_math(DType type, bool allows_tf32, const Target& target);

// A kernel that takes kernels::`parameters` as `p` and its Args as `a`. Its registers let `blocks` share a
// multiprocessor. A prologue's are `b`.
std::string entry_point(int threads, int blocks, std::string_view parameters, std::string_view call,
                        bool has_prologue = false);

// Its parameter is a TuningArgs of kernels/tuning.cuh, and `type` a float of 16 or 32 bits.
std::string generate_tuning_tasks(DType type);

}  // namespace lw::codegen
