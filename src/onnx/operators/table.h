// To add an operator, write its lowering in its family's file and give it a row in the table at that file's end.
#pragma once

#include <span>
#include <string_view>

#include "onnx/call.h"
#include "onnx/operators/common.h"

namespace lw::onnx {

// Gives the node's first output. Throws InvalidModel or Unsupported; the caller adds the node's name.
using Lowering = Value (*)(Builder& b, Call& call);

struct Operator {
  std::string_view name;
  Lowering lowering;
  std::string_view domain = {};
};

// ONNX Runtime's own operators, which its optimiser writes into models.
constexpr std::string_view kMicrosoft = "com.microsoft";

using Family = std::span<const Operator>;

Family activation_operators();
Family arithmetic_operators();
Family attention_operators();
Family block_quantization_operators();
Family convolution_operators();
Family fused_transformer_operators();
Family gather_operators();
Family generator_operators();
Family group_query_attention_operators();
Family loss_operators();
Family mixture_of_experts_operators();
Family normalization_operators();
Family pooling_operators();
Family product_operators();
Family quantization_operators();
Family quantized_product_operators();
Family random_operators();
Family recurrent_operators();
Family reduction_operators();
Family region_operators();
Family resize_operators();
Family rotary_operators();
Family sampling_operators();
Family scatter_operators();
Family selection_operators();
Family shape_operators();
Family signal_operators();
Family slice_operators();
Family stateful_operators();

// Whether the operator may give other results in each run, so that no result may be computed twice.
bool is_random(std::string_view domain, std::string_view name);

// Null for an operator that the engine lacks.
Lowering find_lowering(std::string_view domain, std::string_view name);

}  // namespace lw::onnx
