#include "plan/weights.h"

#include <algorithm>

#include "plan/rearrange.h"

namespace lw::plan {

void prepare_weights(const Plan& plan, const std::function<void(BufferId, const Tensor&)>& take) {
  const std::vector<BufferId> weights = plan.weights();
  std::vector<int> readers(plan.buffers.size());
  for (const Kernel& kernel : plan.setup) {
    for (const BufferId read : kernel.reads) ++readers[read];
  }
  std::vector<Tensor> held(plan.buffers.size());
  std::vector<void*> addresses(plan.buffers.size());
  const auto publish = [&](BufferId id, const Tensor& tensor) {
    if (std::ranges::binary_search(weights, id)) take(id, tensor);
    if (readers[id] > 0) held[id] = tensor;
  };

  for (BufferId id = 0; id < static_cast<BufferId>(plan.buffers.size()); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == BufferKind::Constant && buffer.count.constant_term() > ir::kLargestCount) {
      fail(ErrorKind::Unsupported, "a constant has {} elements, and the most is {}", buffer.count.constant_term(),
           ir::kLargestCount);
    }
    if (!buffer.contents) continue;
    addresses[id] = buffer.contents->data;
    publish(id, *buffer.contents);
  }
  for (const Kernel& kernel : plan.setup) {
    const Buffer& buffer = plan.buffers[kernel.output];
    const Tensor tensor = Tensor::allocate(buffer.dtype, {buffer.count.constant_term()});
    addresses[kernel.output] = tensor.data;
    if (only_rearranges(plan, kernel)) {
      rearrange(plan, kernel, addresses);
    } else {
      interpret(plan, kernel, {{}, addresses});
    }
    publish(kernel.output, tensor);
    for (const BufferId read : kernel.reads) {
      if (--readers[read] == 0) held[read] = {};
    }
  }
}

}  // namespace lw::plan
