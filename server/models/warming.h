// Getting a model ready before it takes requests.
#pragma once

#include "server/models/served_model.h"
#include "server/options.h"

namespace lw::server {

// Runs and tunes the samples of `model_warmup`. Throws a ConfigError if one fails.
void run_warmups(const ServedModel& served, const ModelConfig& config);

// For the sizes of `--dim`, in batches of up to `max_batch` rows.
void warm(const ServedModel& served, int max_batch, const Options& options);

}  // namespace lw::server
