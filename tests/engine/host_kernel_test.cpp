// Compiles the generated kernels as host C++ and runs them in the interpreter's place. Each buffer has an allocation
// of its own, so in a build with AddressSanitizer any overrun in their index arithmetic shows.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "base/os.h"
#include "codegen/embedded_headers.h"
#include "codegen/fused_source.h"
#include "codegen/loop_source.h"
#include "codegen/routine_source.h"
#include "codegen/tiles.h"
#include "engine/cases.h"
#include "model/packing.h"
#include "plan/windows.h"
#include "reference/reference_device.h"

namespace lw::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::string_view kSanitizers = "-fsanitize=address,undefined -fno-sanitize-recover=all";
#else
constexpr std::string_view kSanitizers;
#endif

// What a GEMM does with a Fused.
constexpr std::string_view kEpilogueDriver = R"(
void run(const Args& a, long, long rows, long columns, void* sums) {
  Fused::Watch watch(a);
  for (long row = 0; row < rows; ++row) {
    for (long column = 0; column < columns; column += Fused::kWidth) {
      Fused fused;
      fused.load(a, row, column / Fused::kWidth);
      fused.finish(a, watch, row, column / Fused::kWidth, static_cast<Sum*>(sums) + row * columns + column);
    }
  }
}
)";

// What attention does with one where a mask applies. The interpreter takes the other form where it can.
constexpr std::string_view kScoreDriver = R"(
void run(const Args& a, long first_row, long rows, long columns, void* sums) {
  Fused::Watch watch(a);
  for (long i = 0; i < rows * columns; ++i) {
    float& score = static_cast<float*>(sums)[i];
    Fused fused;
    fused.load(a, first_row + i / columns, i % columns);
    score = fused.of<false>(a, watch, first_row + i / columns, i % columns, score);
  }
}
)";

// One pass of a routine. It goes backwards, since a GPU promises no order. A prologue's arguments follow its own.
constexpr std::string_view kRoutineDriver = R"(
void run(const Args& a, long blocks, long, long, void* pass) {{
  while (blocks-- > 0) work(Block{{i32(blocks), 0, 1}}, *static_cast<kernels::RoutinePass*>(pass), a{});
}}
)";

// The form for long rows, or for strips of windows, or for a map the last that the tuner would try.
codegen::LoopConfig host_config(const plan::Plan& plan, const plan::Kernel& kernel) {
  const std::vector<codegen::LoopConfig> all = codegen::loop_configs(plan, kernel);
  const auto strips = std::ranges::find_if(all, [](const codegen::LoopConfig& config) { return config.strip > 1; });
  if (strips != all.end()) return *strips;
  return kernel.works_on_rows() ? codegen::first_loop_configs(plan, kernel).back() : all.back();
}

codegen::Source host_source(const plan::Plan& plan, const plan::Step& step) {
  if (const plan::Routine* routine = step.routine()) {
    codegen::Source source = codegen::generate_routine(plan, *routine, false);
    source.text += text(kRoutineDriver, routine->prologue ? ", *reinterpret_cast<const PrologueArgs*>(&a + 1)" : "");
    return source;
  }
  if (std::holds_alternative<plan::Kernel>(step.work)) {
    codegen::Source source = generate_loop(plan, step.kernel(), host_config(plan, step.kernel()), true);
    source.text += "void run(const Args& a, long, long, long, void* s) { run(a, *static_cast<Slicing*>(s)); }\n";
    return source;
  }
  if (const auto* attention = std::get_if<plan::Attention>(&step.work)) {
    codegen::Source source = codegen::generate_score(plan, *attention);
    source.text += kScoreDriver;
    return source;
  }
  const auto& gemm = std::get<plan::Gemm>(step.work);
  codegen::Source source =
      codegen::generate_epilogue(plan, gemm, exact_div(gemm.shape[3], 4) ? 4 : gemm.epilogue.sums_for_a_result);
  source.text += text("using Sum = {};{}", ir::is_byte(multiplied_type(plan, gemm)) ? "i32" : "float", kEpilogueDriver);
  return source;
}

class HostKernels {
 public:
  HostKernels(const plan::Plan& plan, const std::string& name) {
    const std::filesystem::path folder = module_folder() / "host-kernels" / name;
    for (const codegen::Header& header : codegen::embedded_headers())
      write_file_atomically(folder / header.name, header.text);
    std::string program;
    for (const char* header : {"overflow", "map/tile", "gemm/double_gemm", "reduce/team", "recurrence/recurrence",
                               "fourier/fourier", "ordering/sort", "ordering/scatter", "ordering/suppress"})
      program += text("#include \"{}.cuh\"\n", header);
    for (const plan::Step& step : plan.steps) {
      const codegen::Source source = host_source(plan, step);
      program += text(
          "namespace k{0} {{\n{1}}}\nextern \"C\" void step{0}(const k{0}::Args* a, long first, long rows, "
          "long columns, void* sums) {{ k{0}::run(*a, first, rows, columns, sums); }}\n",
          sources_.size(), source.text);
      sources_.push_back(source);
    }
    write_file_atomically(folder / "kernels.cpp", program);
    const std::filesystem::path previous = std::filesystem::current_path();
    std::filesystem::current_path(folder);
    const std::string command =
        text("${{CXX:-c++}} -std=c++17 -shared -fPIC -I. {} kernels.cpp -o kernels.so", kSanitizers);
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): the command is fixed
    std::filesystem::current_path(previous);
    ensure(status == 0, "the kernels compile for the host");
    library_ = SharedLibrary::open(std::array{(folder / "kernels.so").string()});
  }

  reference::KernelRunner runner() const {
    const auto run = [this](const plan::Plan& plan, const plan::Kernel& kernel, const plan::Frame& frame, int64_t first,
                            int64_t rows, const plan::Sum* sums) {
      const auto is_it = [&](const plan::Step& s) { return s.routine() == nullptr && &s.kernel() == &kernel; };
      const auto step = std::ranges::find_if(plan.steps, is_it) - plan.steps.begin();
      if (!std::holds_alternative<plan::Kernel>(plan.steps[step].work))
        return call(step, frame, {first, rows, evaluate(kernel.columns, frame.sizes) * kernel.sums_for_a_result}, sums);
      for (const codegen::LoopPass& pass : passes_of(plan, kernel, host_config(plan, kernel), frame.sizes, 3))
        call(step, frame, {}, &pass.slicing);
    };
    const auto run_passes = [this](const plan::Plan& plan, const plan::Routine& routine, const plan::Frame& frame) {
      const auto step = std::ranges::find(plan.steps, &routine, &plan::Step::routine) - plan.steps.begin();
      for (const codegen::Pass& pass : codegen::passes_of(plan, routine, frame.sizes)) {
        const int64_t blocks = pass.blocks * (pass.threads_cooperate ? 1 : pass.threads);
        call(step, frame, {blocks}, &pass.parameters);
      }
    };
    return {[run](const plan::Plan& plan, const plan::Kernel& kernel, const plan::Frame& frame, const plan::Sum* sums) {
              run(plan, kernel, frame, 0, evaluate(kernel.rows, frame.sizes), sums);
            },
            run, run_passes};
  }

 private:
  void call(size_t step, const plan::Frame& frame, const std::array<int64_t, 3>& numbers, const void* more) const {
    std::vector<int64_t> packed;
    for (const auto& arguments : {std::optional(sources_[step].arguments), sources_[step].of_prologue}) {
      if (!arguments) continue;
      std::vector<int64_t> own = arguments->pack_sizes(frame.sizes);
      arguments->pack_addresses(frame, own);
      packed.insert(packed.end(), own.begin(), own.end());
    }
    void (*function)(const void*, int64_t, int64_t, int64_t, const void*) = nullptr;
    library_->bind(function, text("step{}", step).c_str());
    function(packed.data(), numbers[0], numbers[1], numbers[2], more);
  }

  std::vector<codegen::Source> sources_;
  std::optional<SharedLibrary> library_;
};

using GeneratedOnHost = testing::TestWithParam<std::string>;

TEST_P(GeneratedOnHost, AgreesWithTheInterpreter) {
  const Case& example = find_case(GetParam());
  const double tolerance = std::ranges::count(routine_cases(), example.name, &Case::name) > 0 ? 0 : 1e-5;
  for (const Precision precision : {Precision::Fp32, Precision::Fp16}) {
    const plan::Plan plan = plan_of(example, precision);
    const bool is_narrowed = std::ranges::any_of(plan.buffers, &plan::Buffer::narrowed);
    if (precision == Precision::Fp16 && !is_narrowed) continue;
    const HostKernels kernels(plan, example.name + (is_narrowed ? "16" : ""));
    const auto executable = reference::prepare(plan, true, kernels.runner());
    for (const plan::Sizes& sizes : example.sizes) {
      const std::vector<Tensor> inputs = inputs_for(plan, sizes);
      const std::vector<Tensor> outputs = run_on(*executable, *reference::open_device()->create_lane(), plan, inputs);
      // A last bit in float32 can move a stored float16 by one step.
      EXPECT_TRUE(are_close(outputs, expected_outputs(plan, inputs), is_narrowed ? 1e-3 : tolerance))
          << format_shape(sizes);
    }
  }
}

TEST(Strips, LoadWhatWindowsShareOnce) {
  const plan::Plan plan = plan_of(find_case("Strips"));
  std::vector<int64_t> loads;
  for (const plan::Step& step : plan.steps) {
    const std::optional<plan::WindowGrid> grid = find_windows(step.kernel());
    if (!grid) continue;
    const ir::Body body = in_strips(step.kernel(), *grid, 4).body;
    loads.push_back(std::ranges::count(body.instructions, ir::Op::Load, &ir::Instruction::op));
  }
  // Lines by columns, the weights, the bias and the residual, but where a window has that without a mask.
  EXPECT_THAT(loads, testing::UnorderedElementsAre(3 * 9, 3 * 6 + 9 + 1 + 3, 20 + 9 + 1, 5 * 11 + 25 + 1));
}

// So the GPU's tests of this case cover that form.
TEST(Recurrences, OfManyRowsTakeTensorCores) {
  const Case& example = find_case("Recurrences");
  const plan::Plan plan = plan_of(example);
  const codegen::Machine hopper{132, codegen::target_of(90).shared_bytes, false, true};
  const auto count_at = [&](const plan::Sizes& sizes) {
    return std::ranges::count_if(plan.steps, [&](const plan::Step& step) {
      return step.routine() != nullptr &&
             passes_of(plan, *step.routine(), sizes, hopper).back().parameters.teams.tile == 8;
    });
  };
  EXPECT_EQ(count_at(example.sizes.front()), 0);
  for (const plan::Sizes& sizes : example.gpu_sizes) EXPECT_GE(count_at(sizes), 3);
}

TEST(PackedGeneratedOnHost, AgreesWithTheInterpreter) {
  const plan::Plan plain = plan_of(find_case("Speech"), Precision::Fp32);
  const plan::Plan plan = plan_of(find_case("Speech"), Precision::Fp32, true);
  const HostKernels kernels(*plan.packed, "PackedSpeech");
  const auto executable = model::load_with_packing(
      plan, [&](plan::Plan&& each) { return reference::prepare(std::move(each), true, kernels.runner()); });
  for (const Request& request :
       run_as_one_batch(*executable, *reference::open_device(), plain, {{1, 15}, {2, 4}, {1, 8}}))
    EXPECT_TRUE(are_close(outputs_of(request), expected_outputs(plain, request.inputs), 1e-5));
}

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const Case& example : all_cases()) names.push_back(example.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, GeneratedOnHost, testing::ValuesIn(case_names()),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace lw::test
