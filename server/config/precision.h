#pragma once

#include <model_config.pb.h>

namespace lw::server {

// The precision that the accelerators, parameters and instance groups choose, or nothing. Where they disagree, fp32
// wins. Throws a ConfigError for one that Laneway lacks.
std::string configured_precision(const triton::ModelConfig& config);

}  // namespace lw::server
