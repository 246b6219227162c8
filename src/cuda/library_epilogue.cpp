#include "cuda/libraries.h"

namespace lw::cuda {

std::optional<LibraryEpilogue> as_library_epilogue(const plan::Plan& plan, const plan::Product& product) {
  using ir::Op;
  const plan::Kernel& kernel = product.epilogue;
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
      const plan::BufferId id = kernel.reads[in.target];
      const plan::Buffer& buffer = plan.buffers[id];
      if (!epilogue.bias && buffer.kind == plan::BufferKind::Constant && buffer.count == kernel.columns &&
          in.index[0] == kernel.index()[plan::kColumn]) {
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

}  // namespace lw::cuda
