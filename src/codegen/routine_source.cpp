#include "codegen/routine_source.h"

#include <algorithm>
#include <bit>

#include "plan/routine.h"

namespace lw::codegen {
namespace {

using plan::kSortTile;

constexpr int kMostThreads = 1024;
constexpr int64_t kFanIn = 8;
static_assert(kSortTile == 2 * kMostThreads);

constexpr int64_t blocks_for(int64_t items, int64_t each) { return (items + each - 1) / each; }

Pass thread_for_each(int64_t items, int64_t number, int64_t argument = 0) {
  constexpr int kThreads = 256;
  return {{static_cast<int32_t>(number), static_cast<int32_t>(argument)}, blocks_for(items, kThreads), kThreads};
}

std::vector<Pass> sort_passes(int64_t rows, int64_t n, int64_t k) {
  constexpr int64_t kFewestSlots = 256;
  const auto span = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(n, kSortTile)));
  const auto slots = static_cast<int32_t>(std::max(span, kFewestSlots));
  std::vector<Pass> passes{{{0, slots}, blocks_for(rows * blocks_for(n, span), slots / span), slots / 2, true}};
  for (int64_t covered = kSortTile; covered < n; covered *= kFanIn) {
    const int64_t entries = n / covered * std::min(k, covered) + std::min(k, n % covered);
    passes.push_back(thread_for_each(rows * entries, std::ssize(passes), covered));
  }
  return passes;
}

}  // namespace

Source generate_routine(const plan::Plan& plan, const plan::Routine& routine, bool has_entry_point) {
  const DType dtype = plan.buffers[routine.operands[0]].dtype;
  const std::string_view type = stored_type(dtype);
  const ir::Dims& first = routine.shapes[0];
  Source source{.arguments = {routine.operands, {}}};
  source.arguments.buffers.insert(source.arguments.buffers.end(), {routine.output, routine.scratch});

  if (const auto* sort = std::get_if<ir::Sort>(&routine.kind)) {
    source.text = text("#include \"ordering/sort.cuh\"\nusing namespace lw;\nusing Args = Sort<{}, {}, {}, {}, {}>;\n",
                       type, size_of(dtype) == 8 ? "u64" : "u32", sort->descending, kSortTile, kFanIn);
    source.arguments.sizes = {first[0], first[1], routine.shape[1]};
  } else if (const auto* scatter = std::get_if<ir::Scatter>(&routine.kind)) {
    source.text = "#include \"ordering/scatter.cuh\"\nusing namespace lw;\n";
    source.text += scatter->combine ? text(
                                          "struct Combine {{\ntemplate <typename T>\n"
                                          "static LW_DEVICE T of(T a, T b) {{ return op_{}(a, b); }}\n}};\n"
                                          "using Args = Accumulate<{}, Combine>;\n",
                                          name_of(*scatter->combine), type)
                                    : text("using Args = Replace<{}>;\n", type);
    source.arguments.sizes = {first[0], first[1], routine.shapes[1][1], first[2]};
  } else {
    source.text = "#include \"ordering/suppress.cuh\"\nusing namespace lw;\nusing Args = Suppress;\n";
    source.arguments.sizes = {first[1], routine.shape[1], routine.shapes[1][2], routine.shape[2]};
  }
  source.text += text("static_assert(sizeof(Args) == {});\n",
                      8 * (source.arguments.buffers.size() + 1 + source.arguments.sizes.size()));
  if (has_entry_point) {
    source.text += text(
        "struct Parameters {{\ni32 number, argument;\n}};\n"
        "extern \"C\" __global__ void __launch_bounds__({}) {}(const Parameters pass, const Args a) {{\n"
        "wait_for_inputs();\n"
        "a.run(pass.number, pass.argument, Block{{i32(blockIdx.x), i32(threadIdx.x), i32(blockDim.x)}});\n}}\n",
        kMostThreads, kEntryPoint);
  }
  return source;
}

std::vector<Pass> passes_of(const plan::Routine& routine, std::span<const int64_t> sizes) {
  const Shape shape = evaluate(routine.shape, sizes);
  const int64_t count = element_count(shape);
  if (count == 0) return {};
  if (std::holds_alternative<ir::Sort>(routine.kind)) {
    return sort_passes(shape[0], evaluate(routine.shapes[0][1], sizes), shape[1]);
  }
  if (const auto* scatter = std::get_if<ir::Scatter>(&routine.kind)) {
    if (scatter->combine) return {thread_for_each(count, 0)};
    std::vector<Pass> passes{thread_for_each(shape[0] * shape[1], 0),
                             thread_for_each(shape[0] * evaluate(routine.shapes[1][1], sizes), 1),
                             thread_for_each(count, 2)};
    std::erase_if(passes, [](const Pass& pass) { return pass.blocks == 0; });
    return passes;
  }
  return {{{}, shape[0] * shape[1], kMostThreads, true}};
}

}  // namespace lw::codegen
