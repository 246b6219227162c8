#include "plan/weights.h"

#include <algorithm>
#include <map>

#include "base/digest.h"
#include "base/evictable.h"
#include "base/parallel.h"
#include "base/tf32.h"
#include "ir/arithmetic.h"
#include "plan/library_epilogue.h"
#include "plan/rearrange.h"

namespace lw::plan {
namespace {

// Spells out all that decides the result. The ids of buffers and of checks differ between plans, and are left out.
std::string key_of_result(const Plan& plan, const Kernel& kernel) {
  const Buffer& output = plan.buffers[kernel.output];
  std::string recipe = text("{} {} {}", name_of(output.dtype), output.narrowed,
                            to_string(std::array{output.count, kernel.rows, kernel.columns, kernel.position}));
  for (const BufferId read : kernel.reads)
    recipe += text(" {}:{}", name_of(plan.buffers[read].dtype), plan.buffers[read].key);
  for (const ir::Instruction& in : kernel.body.instructions) {
    recipe +=
        text("\n{} {} ({}) [{}] {} {}", static_cast<int>(in.op), name_of(in.type), join(in.args), to_string(in.index),
             in.op == ir::Op::CheckedIndex ? 0 : in.target, std::bit_cast<int64_t>(in.constant));
  }
  return digest(std::as_bytes(std::span(recipe)));
}

template <float (*kRound)(float)>
Tensor in_tf32(const Tensor& weights, bool in_place) {
  constexpr int64_t kShare = 1 << 18;
  Tensor result = in_place ? weights : Tensor::allocate(weights.dtype, weights.shape);
  const int64_t count = weights.count();
  parallel_for((count + kShare - 1) / kShare, [&](size_t part) {
    const auto first = static_cast<int64_t>(part) * kShare;
    for (int64_t i = first; i < std::min(first + kShare, count); ++i) {
      float weight = 0;
      std::memcpy(&weight, static_cast<const std::byte*>(weights.data) + 4 * i, 4);
      static_cast<float*>(result.data)[i] = kRound(weight);
    }
  });
  return result;
}

Tensor as_stored(const Weight& weight, const Tensor& tensor, bool in_place) {
  if (weight.rounding == Rounding::Tf32) return in_tf32<round_to_tf32>(tensor, in_place);
  if (weight.rounding == Rounding::PackedTf32) return in_tf32<pack_tf32>(tensor, in_place);
  if (weight.dtype == tensor.dtype) return tensor;
  Tensor result = Tensor::allocate(weight.dtype, tensor.shape);
  for (int64_t i = 0; i < result.count(); ++i)
    ir::store_elements(std::array{ir::load_element(tensor.data, tensor.dtype, i)}, result.data, weight.dtype, i, true);
  return result;
}

}  // namespace

void set_constant_keys(Plan& plan) {
  std::vector<Buffer*> from_file;
  for (Buffer& buffer : plan.buffers) {
    if (buffer.contents) from_file.push_back(&buffer);
  }
  parallel_for(from_file.size(), [&](size_t i) { from_file[i]->key = digest_of(*from_file[i]->contents); });
  for (const Kernel& kernel : plan.setup) plan.buffers[kernel.output].key = key_of_result(plan, kernel);
}

std::vector<Weight> weights_of(const Plan& plan) {
  // wgmma cannot round its right operand. A matmul may have few rows, and then needs the digits that rounding takes.
  std::map<BufferId, Rounding> in_tf32;
  for (const Step& step : plan.steps) {
    const auto* gemm = std::get_if<Gemm>(&step.work);
    if (gemm != nullptr && plan.buffers[gemm->right.buffer].only_multiplied)
      in_tf32[gemm->right.buffer] = gemm->conv ? Rounding::Tf32 : Rounding::PackedTf32;
  }
  std::vector<Weight> weights;
  const auto add = [&](BufferId id, DType dtype) {
    const Buffer& buffer = plan.buffers[id];
    Weight weight{id, dtype, Rounding::None, buffer.count.constant_term() * size_of(dtype), buffer.key};
    if (dtype == DType::Float32 && in_tf32.contains(id)) weight.rounding = in_tf32[id];
    if (buffer.narrowed) weight.rounding = dtype == DType::Float16 ? Rounding::Float16 : Rounding::BFloat16;
    if (is_tf32(weight.rounding)) weight.key += weight.rounding == Rounding::Tf32 ? " tf32" : " packed";
    if (dtype != buffer.dtype) weight.key += text(" {} as {}", name_of(buffer.dtype), name_of(dtype));
    weights.push_back(std::move(weight));
  };
  for (const BufferId id : plan.weights()) add(id, plan.buffers[id].dtype);
  for (const auto& [bias, dtype] : converted_biases(plan)) add(bias, dtype);
  return weights;
}

void prepare_weights(const Plan& plan, std::span<const Weight> weights,
                     const std::function<void(size_t, const Tensor&)>& take) {
  std::multimap<BufferId, size_t> wanted;
  std::vector<int> uses(plan.buffers.size());  // that are still to come
  for (size_t i = 0; i < weights.size(); ++i) ++uses[wanted.emplace(weights[i].buffer, i)->first];
  for (size_t i = plan.setup.size(); i-- > 0;) {
    if (uses[plan.setup[i].output] == 0) continue;
    for (const BufferId read : plan.setup[i].reads) ++uses[read];
  }
  std::vector<Tensor> held(plan.buffers.size());
  std::vector<void*> addresses(plan.buffers.size());
  const auto hand_over = [&](BufferId id) {
    for (auto [entry, end] = wanted.equal_range(id); entry != end; ++entry)
      take(entry->second, as_stored(weights[entry->second], held[id], --uses[id] == 0 && !plan.buffers[id].contents));
    if (uses[id] == 0) held[id] = {};
  };

  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == BufferKind::Constant && buffer.count.constant_term() > ir::kLargestCount) {
      fail(ErrorKind::Unsupported, "a constant has {} elements, and the most is {}", buffer.count.constant_term(),
           ir::kLargestCount);
    }
    if (!buffer.contents || uses[id] == 0) continue;
    held[id] = resident(*buffer.contents);
    addresses[id] = held[id].data;
    hand_over(id);
  }
  for (const Kernel& kernel : plan.setup) {
    if (uses[kernel.output] == 0) continue;
    const Buffer& buffer = plan.buffers[kernel.output];
    held[kernel.output] = Tensor::allocate(buffer.dtype, {buffer.count.constant_term()});
    addresses[kernel.output] = held[kernel.output].data;
    if (only_rearranges(plan, kernel)) {
      rearrange(plan, kernel, addresses);
    } else {
      interpret(plan, kernel, {{}, addresses});
    }
    hand_over(kernel.output);
    for (const BufferId read : kernel.reads) {
      if (--uses[read] == 0) held[read] = {};
    }
  }
}

}  // namespace lw::plan
