#include "plan/library_epilogue.h"

#include <set>

namespace lw::plan {

std::optional<LibraryEpilogue> as_library_epilogue(const Plan& plan, const Gemm& gemm) {
  using ir::Op;
  if (!is_float(plan.buffers[gemm.left.buffer].dtype) || gemm.epilogue.scratch) return std::nullopt;
  const Kernel& kernel = gemm.epilogue;
  const ir::Body& body = kernel.body;
  LibraryEpilogue epilogue;
  std::vector<int> summands{body.size() - 1};
  if (const ir::Instruction& last = body.result();
      last.op == Op::Max && body[last.args[1]].op == Op::Constant && body[last.args[1]].constant.real == 0) {
    epilogue.relu = true;
    summands = {last.args[0]};
  }

  int accumulators = 0;
  while (!summands.empty() && accumulators <= 1) {
    const ir::Instruction& in = body[summands.back()];
    summands.pop_back();
    if (in.op == Op::Add) {
      summands.insert(summands.end(), in.args.begin(), in.args.end());
    } else if (in.op == Op::Accumulator) {
      ++accumulators;
    } else if (in.op == Op::Load && in.args.empty()) {
      const BufferId id = kernel.reads[in.target];
      const Buffer& buffer = plan.buffers[id];
      if (!epilogue.bias && buffer.kind == BufferKind::Constant && buffer.count == kernel.columns &&
          in.index[0] == kernel.index()[kColumn]) {
        epilogue.bias = id;
      } else if (!epilogue.residual && in.index[0] == kernel.position &&
                 buffer.dtype == plan.buffers[kernel.output].dtype) {
        epilogue.residual = id;
      } else {
        return std::nullopt;
      }
    } else {
      return std::nullopt;
    }
  }
  return accumulators == 1 ? std::optional(epilogue) : std::nullopt;
}

std::vector<std::pair<BufferId, DType>> converted_biases(const Plan& plan) {
  std::set<std::pair<BufferId, DType>> biases;
  for (const Step& step : plan.steps) {
    const auto* gemm = std::get_if<Gemm>(&step.work);
    const std::optional<LibraryEpilogue> epilogue = gemm != nullptr ? as_library_epilogue(plan, *gemm) : std::nullopt;
    if (!epilogue || !epilogue->bias) continue;
    const DType type = plan.buffers[step.output()].dtype;
    if (is_half(type) && plan.buffers[*epilogue->bias].dtype != type) biases.emplace(*epilogue->bias, type);
  }
  return {biases.begin(), biases.end()};
}

}  // namespace lw::plan
