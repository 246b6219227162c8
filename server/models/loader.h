#pragma once

#include "server/models/served_model.h"
#include "server/models/sources.h"
#include "server/options.h"

namespace lw::server {

// Makes what is served out of a model's files. Safe from any thread.
class Loader {
 public:
  Loader(laneway::Runtime runtime, const Options& options, TextWorkers& workers)
      : runtime_(std::move(runtime)), options_(options), workers_(workers) {}

  // Says what the configuration chooses, and what of it is ignored.
  void log_config(const Source& source) const;

  // `parts` are an ensemble's. Throws a ConfigError where the configuration is at fault.
  std::shared_ptr<ServedModel> load(const Source& source, int64_t version, ServedModels parts) const;

 private:
  laneway::ModelOptions options_for(const ModelConfig& config) const;
  void load_file(const std::filesystem::path& file, laneway::ModelOptions options, ServedModel& served) const;
  void add_text(const std::filesystem::path& folder, const laneway::ModelOptions& options, ServedModel& served) const;

  const laneway::Runtime runtime_;
  const Options& options_;
  TextWorkers& workers_;
};

}  // namespace lw::server
