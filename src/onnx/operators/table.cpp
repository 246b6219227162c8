#include "onnx/operators/table.h"

#include <algorithm>

namespace lw::onnx {

bool is_random(std::string_view domain, std::string_view name) {
  return domain.empty() && std::ranges::count(random_operators(), name, &Operator::name) > 0;
}

Lowering find_lowering(std::string_view domain, std::string_view name) {
  for (const Family family : {random_operators(),
                              activation_operators(),
                              arithmetic_operators(),
                              attention_operators(),
                              fused_transformer_operators(),
                              gather_operators(),
                              generator_operators(),
                              normalization_operators(),
                              product_operators(),
                              reduction_operators(),
                              resize_operators(),
                              shape_operators(),
                              slice_operators(),
                              convolution_operators(),
                              pooling_operators(),
                              loss_operators(),
                              quantization_operators(),
                              quantized_product_operators(),
                              recurrent_operators(),
                              signal_operators(),
                              stateful_operators(),
                              sampling_operators(),
                              scatter_operators(),
                              selection_operators(),
                              region_operators(),
                              rotary_operators(),
                              group_query_attention_operators(),
                              block_quantization_operators(),
                              mixture_of_experts_operators()}) {
    for (const Operator& entry : family) {
      if (entry.name == name && entry.domain == domain) return entry.lowering;
    }
  }
  return nullptr;
}

}  // namespace lw::onnx
