// Any bytes give an error about the model, or a plan. A plan's kernels can be generated and, where it is small, it runs
// with each buffer in an allocation of its own: an overrun here would be an illegal access on a GPU.
#include <algorithm>

#include "fuzz/onnx_mutator.h"
#include "model/describe.h"
#include "model/packing.h"
#include "onnx/metadata.h"
#include "reference/reference_device.h"
#include "support/kernel_sources.h"

namespace lw::fuzz {
namespace {

constexpr double kMostWork = 20'000;

// Roughly, in elements. An axis of size 0 counts as 1, since loops may still walk the others.
double work_of(const plan::Plan& plan, const plan::Sizes& sizes) {
  const auto count = [&](std::span<const ir::Expr> shape) {
    double elements = 1;
    for (const int64_t size : evaluate(shape, sizes)) elements *= std::max(static_cast<double>(size), 1.0);
    return elements;
  };
  double work = 0;
  for (const plan::Buffer& buffer : plan.buffers) work += count({&buffer.count, 1});
  for (const auto* ports : {&plan.inputs, &plan.outputs}) {
    for (const plan::Port& port : *ports) work += count(port.shape);
  }
  for (const plan::Kernel& kernel : plan.setup) work += count(std::array{kernel.rows, kernel.columns});
  for (const plan::Step& step : plan.steps) {
    if (const plan::Routine* routine = step.routine()) {
      work += count(routine->shape) + count(routine->shapes[0]);
      continue;
    }
    const auto* gemm = std::get_if<plan::Gemm>(&step.work);
    work += count(std::array{step.kernel().rows, step.kernel().columns});
    if (gemm != nullptr) work += count(gemm->shape) * count(gemm->right.shape) / 1000;
  }
  return work;
}

Request request_for(const plan::Plan& plan, const plan::Sizes& sizes, std::span<const std::byte> data) {
  Request request;
  request.outputs.resize(plan.outputs.size());
  for (const plan::Port& port : plan.inputs) {
    const Tensor& input = request.inputs.emplace_back(Tensor::allocate(port.dtype, evaluate(port.shape, sizes)));
    const std::byte mask{port.dtype == DType::Bool ? uint8_t{1} : uint8_t{0xFF}};
    for (size_t i = 0; i < input.bytes(); ++i) static_cast<std::byte*>(input.data)[i] = data[i % data.size()] & mask;
  }
  return request;
}

// The model's own bytes give the request's sizes and its data. A request of half the sizes joins it where it may.
void run_if_small(const plan::Plan& plan, std::span<const std::byte> bytes) {
  constexpr std::array<int64_t, 8> kSizes{0, 1, 1, 2, 3, 4, 5, 8};
  plan::Sizes sizes(plan.size_names.size());
  plan::Sizes halves;
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = kSizes[(bytes.size() / 4 + i * (bytes.size() % 4)) % kSizes.size()];
    halves.push_back((sizes[i] + 1) / 2);
  }
  if (plan.batching.kind == plan::Batching::Kind::Stacked) sizes.back() = halves.back() = 1;
  if (work_of(plan, sizes) > kMostWork) return;

  const std::shared_ptr<const Executable> executable =
      model::load_with_packing(plan, [](plan::Plan&& one) { return reference::prepare(std::move(one), true); });
  const std::unique_ptr<Lane> lane = reference::open_device()->create_lane();
  Request first = request_for(plan, sizes, bytes);
  const Demand demand = executable->admit(first);
  executable->run(*lane, {std::array{&first}, demand.rows});

  const bool packs_cheaply =
      !plan.packed || work_of(*plan.packed, plan::Sizes(plan.packed->size_names.size(), 128)) <= kMostWork;
  if (!demand.key || !packs_cheaply || work_of(plan, halves) > kMostWork) return;
  Request second = request_for(plan, halves, bytes);
  const Demand other = executable->admit(second);
  if (other.key == demand.key) executable->run(*lane, {std::array{&first, &second}, demand.rows + other.rows});
}

void import_model(std::span<const std::byte> bytes) {
  try {
    const onnx::Model model = onnx::read_bytes(bytes);
    read_metadata(model);
    for (const auto& plan : model::plans_of(model, bytes.size() % 3 == 0 ? Precision::Fp16 : Precision::Default)) {
      if (bytes.size() % 5 == 0) test::generate_kernels(*plan);  // it takes as long as all the rest
      run_if_small(*plan, bytes);
    }
  } catch (const Error& error) {
    const ErrorKind kind = error.kind();
    if (kind != ErrorKind::InvalidModel && kind != ErrorKind::Unsupported && kind != ErrorKind::InvalidInput) throw;
  }
}

size_t copy_out(const std::string& mutant, uint8_t* out, size_t most) {
  if (mutant.size() > most) return 0;
  std::ranges::copy(mutant, out);
  return mutant.size();
}

std::string_view as_text(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

}  // namespace
}  // namespace lw::fuzz

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lw::fuzz::import_model(std::as_bytes(std::span(data, size)));
  return 0;
}

// One mutation in eight is libFuzzer's own, which damages the wire format.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using namespace lw::fuzz;
  const size_t changed = seed % 8 == 0 ? 0 : copy_out(mutate_model(as_text(data, size), seed), data, most);
  return changed != 0 ? changed : LLVMFuzzerMutate(data, size, most);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second, size_t second_size,
                                 uint8_t* out, size_t most, unsigned seed) {
  using namespace lw::fuzz;
  return copy_out(cross_models(as_text(first, first_size), as_text(second, second_size), seed), out, most);
}
}
