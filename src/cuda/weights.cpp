#include "cuda/weights.h"

#include <utility>

#include "base/parallel.h"
#include "base/tf32.h"
#include "codegen/product_source.h"
#include "cuda/step.h"
#include "ir/arithmetic.h"
#include "plan/footprint.h"
#include "plan/library_epilogue.h"
#include "plan/weights.h"

namespace lw::cuda {
namespace {

template <float (*kConvert)(float)>
Tensor in_tf32(const Tensor& weights) {
  constexpr int64_t kShare = 1 << 18;
  Tensor result = Tensor::allocate(weights.dtype, weights.shape);
  const int64_t count = weights.count();
  parallel_for(divide_up(count, kShare), [&](size_t part) {
    const auto first = static_cast<int64_t>(part) * kShare;
    for (int64_t i = first; i < std::min(first + kShare, count); ++i) {
      float weight = 0;
      std::memcpy(&weight, static_cast<const std::byte*>(weights.data) + 4 * i, 4);
      static_cast<float*>(result.data)[i] = kConvert(weight);
    }
  });
  return result;
}

Tensor converted(const Tensor& tensor, DType type) {
  Tensor result = Tensor::allocate(type, tensor.shape);
  for (int64_t i = 0; i < result.count(); ++i) {
    ir::store_elements(std::array{ir::load_element(tensor.data, tensor.dtype, i)}, result.data, type, i, true);
  }
  return result;
}

}  // namespace

Weights::Weights(const Gpu& gpu, const codegen::Target& target, const plan::Plan& plan, Budget& budget,
                 const std::string& model_name, bool check_memory, const Weights* lender)
    : addresses_(plan.buffers.size()) {
  std::vector<Tensor (*)(const Tensor&)> conversions(plan.buffers.size());
  for (const plan::Step& step : plan.steps) {
    const auto* product = std::get_if<plan::Product>(&step.work);
    if (product != nullptr && has_tf32_weights(plan, *product, target))
      conversions[product->right.buffer] = product->conv ? in_tf32<round_to_tf32> : in_tf32<pack_tf32>;
  }
  for (plan::BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    if (const std::optional<plan::BufferId> lent = plan.buffers[id].borrowed)
      addresses_[id] = lender->addresses_[*lent];
  }

  std::vector<std::pair<void**, size_t>> needs;
  for (const plan::BufferId id : plan.weights()) needs.emplace_back(&addresses_[id], plan.bytes_of(id));
  for (const auto& [bias, type] : plan::converted_biases(plan)) {
    const plan::Buffer& buffer = plan.buffers[bias];
    void*& address = biases_[{bias, type}];
    if (!buffer.borrowed) {
      needs.emplace_back(&address, buffer.count.constant_term() * size_of(type));
    } else if (lender->biases_.contains({*buffer.borrowed, type})) {
      address = lender->biases_.at({*buffer.borrowed, type});
    }
  }
  size_t total = 0;
  for (const auto& [address, bytes] : needs) total += plan::aligned_size(bytes);
  const size_t planned = plan::own_weight_bytes(plan);
  ensure(total <= planned, "the weights take no more than the plan says");
  // The budget counts a model for each charge, so the lender's also covers its packed plan.
  if (lender == nullptr) {
    memory_ =
        allocate_charged(gpu, budget, Use::Weights, plan::weight_bytes(plan), [&] { return "loading " + model_name; });
    packed_part_ = memory_.get() + planned;
  }
  std::byte* next = lender == nullptr ? memory_.get() : lender->packed_part_;
  for (const auto& [address, bytes] : needs) {
    *address = check_memory ? separate_.emplace_back(allocate_device(gpu, bytes)).get()
                            : std::exchange(next, next + plan::aligned_size(bytes));
  }

  // Weights are prepared on the host and go straight to their place, so loading needs no more than they do.
  // A copy from pageable memory has read its source by the time the call returns.
  const Stream stream = create_stream(gpu);
  const auto upload = [&](void* to, const Tensor& from) { copy_async(to, from.data, from.bytes(), stream.get()); };
  plan::prepare_weights(plan, [&](plan::BufferId id, const Tensor& tensor) {
    upload(addresses_[id], conversions[id] != nullptr ? conversions[id](tensor) : tensor);
    for (const DType type : {DType::Float16, DType::BFloat16}) {
      const auto bias = biases_.find({id, type});
      if (bias != biases_.end()) upload(bias->second, converted(tensor, type));
    }
  });
  synchronise(stream.get());
}

}  // namespace lw::cuda
