// What a config.pbtxt says of when and how requests run: queues, sequences, ensembles and warming up.
#pragma once

#include "server/config/model_config.h"
#include "server/config/parse.h"

namespace lw::server {

// Throws a ConfigError.
void read_scheduling(const triton::ModelConfig& given, const std::filesystem::path& folder, ModelConfig& config);

}  // namespace lw::server
