#pragma once

#include <model_config.pb.h>

namespace lw::server {

// Throws a ConfigError with the line and the cause.
triton::ModelConfig parse_config_text(const std::string& contents);

}  // namespace lw::server
