#pragma once

#include "server/models/served_model.h"

namespace lw::server {

// An ensemble as a pipeline, whose tensors stay on the device. `parts` has the model of each step. Throws a
// ConfigError.
laneway::Model join_ensemble(const laneway::Runtime& runtime, const ModelConfig& config, const ServedModels& parts);

}  // namespace lw::server
