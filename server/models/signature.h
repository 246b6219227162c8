// A model's inputs and outputs as clients see them: those of its file, as its config.pbtxt narrows and reshapes them.
#pragma once

#include <laneway/laneway.hpp>

#include "server/config/model_config.h"

namespace lw::server {

// Fills in the tensors and max_batch_size. `max_batch` is the most rows that requests merge into. Throws a ConfigError
// where the configuration contradicts the file.
void describe_tensors(const laneway::Model& model, const ModelConfig& config, int max_batch, ModelFacts& facts);

// These apply a `reshape`. An input that does not have the shape of its `dims` goes to the model as it is.
Shape shape_for_model(const TensorFacts& input, const Shape& sent);
Shape shape_for_client(const TensorFacts& output, const Shape& computed);

}  // namespace lw::server
