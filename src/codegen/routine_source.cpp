#include "codegen/routine_source.h"

#include <algorithm>
#include <bit>

#include "codegen/loop_source.h"
#include "codegen/recurrence_source.h"
#include "plan/routine.h"

namespace lw::codegen {
namespace {

using plan::kSortTile;

constexpr int kMostThreads = 1024;
constexpr int64_t kFanIn = 8;
static_assert(kSortTile == 2 * kMostThreads);

// What a routine's kernel is made from.
struct Definition {
  std::string text;  // defines Args
  ir::Dims sizes;
  int most_threads = kMostThreads;
};

Definition define(const ir::Sort& sort, const plan::Routine& routine, DType type) {
  return {text("#include \"ordering/sort.cuh\"\nusing namespace lw;\nusing Args = Sort<{}, {}, {}, {}, {}>;\n",
               stored_type(type), size_of(type) == 8 ? "u64" : "u32", sort.descending, kSortTile, kFanIn),
          {routine.shapes[0][0], routine.shapes[0][1], routine.shape[1]}};
}

// Of a scatter's updates, in elements.
int prologue_run(const plan::Routine& scatter) { return exact_div(scatter.shape[2], 4) ? 4 : 1; }

Definition define(const ir::Scatter& scatter, const plan::Routine& routine, DType type) {
  std::string code = "#include \"ordering/scatter.cuh\"\nusing namespace lw;\n";
  if (!scatter.combine) {
    code += text("using Args = Replace<{}>;\n", stored_type(type));
  } else {
    code += text(
        "struct Combine {{\nstatic constexpr bool kAdds = {};\nstatic LW_DEVICE auto identity() {{ return {}; }}\n"
        "template <typename T>\nstatic LW_DEVICE T of(T a, T b) {{ return op_{}(a, b); }}\n}};\n"
        "using Args = {}<{}, Combine>;\n",
        scatter.combine == ir::Op::Add, literal(identity_of(*scatter.combine, type), type), name_of(*scatter.combine),
        scatter.is_ordered ? "Accumulate" : "Combining", stored_type(type));
  }
  return {code, {routine.shape[0], routine.shape[1], routine.shapes[1][1], routine.shape[2]}};
}

Definition define(const ir::Suppress& /*suppress*/, const plan::Routine& routine, DType /*type*/) {
  return {text("#include \"ordering/suppress.cuh\"\nusing namespace lw;\nusing Args = Suppress<{}>;\n",
               plan::kSuppressStretch),
          {routine.shape[0], routine.shapes[0][1], routine.shape[1], routine.shapes[1][2], routine.shape[2]}};
}

Definition define(const ir::Recurrence& recurrence, const plan::Routine& routine, std::string code) {
  const ir::Dims& shape = routine.shape;
  return {std::move(code),
          {routine.shapes[1][0], routine.shapes[0][1], shape[2], recurrence.first_reversed, shape[3]},
          kRecurrenceThreads};
}

int64_t samples_in_a_point(const plan::Routine& routine) {
  const int64_t length = routine.shapes[1][0].constant_term();
  return routine.shapes[0][2] == 1 && length % 2 == 0 && length > 2 ? 2 : 1;
}

int64_t fourier_length(const plan::Routine& routine) {
  return routine.shapes[1][0].constant_term() / samples_in_a_point(routine);
}

int64_t rows_in_a_block(int64_t length) { return std::max<int64_t>(kMostThreads / length, 1); }

Definition define(const ir::Fourier& /*fourier*/, const plan::Routine& routine, DType /*type*/) {
  const int64_t length = fourier_length(routine);
  const ir::Dims& signal = routine.shapes[0];
  return {text("#include \"fourier/fourier.cuh\"\nusing namespace lw;\nusing Args = Fourier<{}, {}, {}, {}>;\n", length,
               samples_in_a_point(routine), rows_in_a_block(length), join(ir::Fourier::radices_of(length))),
          {signal[0], signal[1], signal[2], routine.shape[1]}};
}

Definition define(const ir::DoubleMatMul& /*matmul*/, const plan::Routine& routine, DType /*type*/) {
  return {"#include \"gemm/double_gemm.cuh\"\nusing namespace lw;\nusing Args = DoubleGemm;\n",
          {routine.shape[1], routine.shape[2], routine.shapes[0][2]},
          256};
}

// A routine at one request's sizes.
struct Sized {
  const plan::Plan& plan;
  const plan::Routine& routine;
  std::span<const int64_t> sizes;
  Shape result;
  DType type;
  Machine machine;

  int64_t operand_size(size_t operand, size_t axis) const { return evaluate(routine.shapes[operand][axis], sizes); }
};

std::vector<Pass> radix_passes(int64_t rows, int64_t n, int bytes) {
  constexpr int kWarps = 8;
  const int64_t tiles = rows * divide_up(n, kSortTile);
  std::vector<Pass> passes;
  for (int byte = 0; byte < bytes; ++byte) {
    for (const int number : {-1, -2, -3})
      passes.push_back({{number, byte}, number == -2 ? rows * 256 / kWarps : tiles, 32 * kWarps, true});
  }
  return passes;
}

std::vector<Pass> lay_out(const ir::Sort& /*sort*/, const Sized& at) {
  constexpr int64_t kFewestSlots = 256;
  const int64_t rows = at.result[0];
  const int64_t k = at.result[1];
  const int64_t n = at.operand_size(0, 1);
  if (evaluate(sorts_by_radix(at.routine), at.sizes) != 0) return radix_passes(rows, n, size_of(at.type) == 8 ? 8 : 4);
  const auto span = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(n, kSortTile)));
  const auto slots = static_cast<int32_t>(std::max(span, kFewestSlots));
  std::vector<Pass> passes{{{0, slots}, divide_up(rows * divide_up(n, span), slots / span), slots / 2, true}};
  for (int64_t covered = kSortTile; covered < n; covered *= kFanIn) {
    const int64_t entries = n / covered * std::min(k, covered) + std::min(k, n % covered);
    passes.push_back(thread_for_each(rows * entries, std::ssize(passes), covered));
  }
  return passes;
}

std::vector<Pass> lay_out(const ir::Scatter& scatter, const Sized& at) {
  constexpr int64_t kMostPlacesInABlock = 4096;
  constexpr int64_t kFewestUpdatesForAPlace = 8;
  const int64_t count = element_count(at.result);
  if (scatter.combine && scatter.is_ordered) return {thread_for_each(count, 0)};
  const int64_t width = at.result[2];
  const int64_t updates = at.result[0] * at.operand_size(1, 1);
  const int64_t run = at.routine.prologue ? prologue_run(at.routine) : width % 4 == 0 ? 4 : 1;
  if (!scatter.combine)
    return {thread_for_each(count / width, 0), thread_for_each(updates, 1), thread_for_each(count / run, 2, run)};

  const int64_t copied = count % 4 == 0 ? 4 : 1;
  std::vector<Pass> passes{thread_for_each(count / copied, 0, copied), thread_for_each(updates * width / run, 1)};
  const int64_t share = std::max(count * kFewestUpdatesForAPlace, kMostPlacesInABlock);
  if (count <= kMostPlacesInABlock && updates * width >= 2 * share) {
    passes[1] = {
        {2, static_cast<int>(share)}, divide_up(updates * width, share), kMostThreads, true, count * size_of(at.type)};
  }
  return passes;
}

std::vector<Pass> lay_out(const ir::Suppress& /*suppress*/, const Sized& at) {
  constexpr int64_t kBlocksThatFillTheGpu = 256;
  constexpr int64_t kFewestSlices = 4;
  const int64_t lists = at.result[0] * at.result[1];
  const auto slices = static_cast<int32_t>(kBlocksThatFillTheGpu / lists);
  if (slices < kFewestSlices || evaluate(suppresses_in_stretches(at.routine), at.sizes) == 0)
    return {{{}, lists, kMostThreads, true}};
  std::vector<Pass> passes;
  for (int32_t stretch = 0; stretch < divide_up(at.operand_size(1, 2), plan::kSuppressStretch); ++stretch) {
    if (stretch > 0) passes.push_back({{-slices, stretch}, lists * slices, kMostThreads, true});
    passes.push_back({{1, stretch}, lists, kMostThreads, true});
  }
  return passes;
}

std::vector<Pass> lay_out(const ir::Recurrence& /*recurrence*/, const Sized& at) {
  return recurrence_passes(at.plan, at.routine, at.sizes, usual_teams(at.plan, at.routine, at.sizes, at.machine));
}

std::vector<Pass> lay_out(const ir::Fourier& /*fourier*/, const Sized& at) {
  const int64_t length = fourier_length(at.routine);
  const int64_t points = rows_in_a_block(length) * length;
  return {{{},
           divide_up(at.result[0], rows_in_a_block(length)),
           points > 2048 ? 512 : 256,
           true,
           static_cast<size_t>(points) * 4 * sizeof(float)}};
}

std::vector<Pass> lay_out(const ir::DoubleMatMul& /*matmul*/, const Sized& at) {
  constexpr int64_t kTile = 64;
  return {{{}, at.result[0] * divide_up(at.result[1], kTile) * divide_up(at.result[2], kTile), 256, true}};
}

}  // namespace

Pass thread_for_each(int64_t items, int64_t number, int64_t argument) {
  constexpr int kThreads = 256;
  return {{static_cast<int32_t>(number), static_cast<int32_t>(argument)}, divide_up(items, kThreads), kThreads};
}

Source generate_routine(const plan::Plan& plan, const plan::Routine& routine, bool has_entry_point,
                        const std::optional<kernels::RecurrenceTeams>& teams) {
  const auto define_kind = [&]<typename Kind>(const Kind& kind) {
    if constexpr (std::is_same_v<Kind, ir::Recurrence>) {
      return define(kind, routine, recurrence_text(plan, routine, teams));
    } else {
      return define(kind, routine, plan.buffers[routine.operands[0]].dtype);
    }
  };
  Definition definition = std::visit(define_kind, routine.kind);
  Source source{std::move(definition.text), {routine.operands, std::move(definition.sizes)}};
  source.arguments.buffers.insert(source.arguments.buffers.end(), {routine.output, routine.scratch});
  source.text += text("static_assert(sizeof(Args) == {});\n",
                      8 * (source.arguments.buffers.size() + 1 + source.arguments.sizes.size()));
  std::string work = "a.run(pass, block)";
  if (routine.prologue) {
    Source prologue = generate_map_prologue(plan, *routine.prologue, prologue_run(routine));
    source.text += prologue.text;
    source.of_prologue = std::move(prologue.arguments);
    work = text("a.run<{}>(pass, block, [&](auto& values, i32 run) {{ prologue(b, values, run); }})",
                prologue_run(routine));
  }
  const std::string parameters =
      text("const kernels::RoutinePass pass, const Args a{}", routine.prologue ? ", const PrologueArgs b" : "");
  source.text += has_entry_point
                     ? text(
                           "extern \"C\" __global__ void __launch_bounds__({}) {}({}) {{\nwait_for_inputs();\n"
                           "const Block block{{i32(blockIdx.x), i32(threadIdx.x), i32(blockDim.x)}};\n{};\n}}\n",
                           definition.most_threads, kEntryPoint, parameters, work)
                     : text("void work(const Block& block, {}) {{ {}; }}\n", parameters, work);
  return source;
}

bool takes_shared_memory(const plan::Routine& routine) {
  return std::holds_alternative<ir::Scatter>(routine.kind) || std::holds_alternative<ir::Recurrence>(routine.kind) ||
         std::holds_alternative<ir::Fourier>(routine.kind);
}

std::vector<Pass> passes_of(const plan::Plan& plan, const plan::Routine& routine, std::span<const int64_t> sizes,
                            const Machine& machine) {
  const Sized at{plan,   routine, sizes, evaluate(routine.shape, sizes), plan.buffers[routine.operands[0]].dtype,
                 machine};
  if (element_count(at.result) == 0) return {};
  std::vector<Pass> passes = std::visit([&](const auto& kind) { return lay_out(kind, at); }, routine.kind);
  std::erase_if(passes, [](const Pass& pass) { return pass.blocks == 0; });
  return passes;
}

}  // namespace lw::codegen
