#include "server/models/loader.h"

#include "base/log.h"
#include "server/models/ensemble.h"
#include "server/models/signature.h"
#include "server/models/warming.h"
#include "server/protocol/json.h"
#include "server/text/encoders.h"

namespace lw::server {
namespace {

constexpr int kDefaultMaxBatch = 64;
constexpr int kMostBatchRows = 1 << 16;  // that the runtime takes

// The command line comes first. ONNX Runtime's providers have no 16-bit mode, and only CUDA's has TF32 to turn off.
std::string choose_precision(const std::string& commanded, const std::string& configured, const std::string& device) {
  const bool is_engine = device.starts_with("cuda") || device == "reference";
  const bool can_honour = is_engine || (configured == "fp32" && (device == "cpu" || device == "ort:CUDA"));
  return commanded == "default" && !configured.empty() && can_honour ? configured : commanded;
}

// Triton counts only the requests that wait, so those of a running batch come on top.
void add_queues(size_t most, int max_batch, ServedModel& served) {
  served.facts.queueing.policies.try_emplace(0);
  for (const auto& [level, policy] : served.facts.queueing.policies) {
    ServedModel::Queue& queue = served.queues[level];
    queue.timeout_microseconds = policy.timeout_microseconds;
    queue.limit = policy.max_queue_size > 0 ? std::min(most, policy.max_queue_size + max_batch) : most;
    served.max_queue = std::min(most, served.max_queue + queue.limit);
  }
}

}  // namespace

laneway::ModelOptions Loader::options_for(const ModelConfig& config) const {
  laneway::ModelOptions options = options_.model;
  if (config.max_batch_size > 0) options.max_batch = std::min(*config.max_batch_size, kMostBatchRows);
  if (options.max_batch == 0) options.max_batch = kDefaultMaxBatch;
  options.precision = choose_precision(options.precision, config.precision, runtime_.device());
  options.priority = config.priority;
  return options;
}

void Loader::log_config(const Source& source) const {
  const ModelConfig& config = source.config;
  const std::string name = quote(source.name);
  if (!config.precision.empty()) {
    const bool is_honoured = options_for(config).precision == config.precision;
    log(LogLevel::Notice, text("{}: config.pbtxt chooses the precision {}{}", name, config.precision,
                               is_honoured ? "" : ", which --precision or --device overrides"));
  }
  if (!config.ignored.empty()) {
    log(LogLevel::Notice, text("{}: these settings of config.pbtxt are ignored{}: {}", name,
                               config.precision.empty() ? "" : " otherwise", join(config.ignored)));
  }
  if (const auto* specific = std::get_if<SpecificVersions>(&config.version_policy)) {
    for (const int64_t version : specific->versions) {
      if (source.versions.contains(version)) continue;
      log(LogLevel::Warning, text("{}: version_policy asks for version {}, which has no ONNX file", name, version));
    }
  }
}

// A priority belongs to a handle. All the handles of a file share what is compiled, and the weights.
void Loader::load_file(const std::filesystem::path& file, laneway::ModelOptions options, ServedModel& served) const {
  const Queueing& queueing = served.facts.queueing;
  served.model = runtime_.load(file, options);
  options.priority = "high";
  if (queueing.default_level > 1) served.urgent = runtime_.load(file, options);
  options.priority = "low";
  if (queueing.default_level < queueing.levels) served.patient = runtime_.load(file, options);
}

// A model that cannot take text still takes tensors.
void Loader::add_text(const std::filesystem::path& folder, const laneway::ModelOptions& options,
                      ServedModel& served) const {
  try {
    auto model = std::make_shared<TextModel>(workers_, folder);
    if (model->task == TextTask::Generation) {
      served.generator.emplace(runtime_, folder, options);
    } else {
      check_encoder(*model, served.model_for());
    }
    served.text = std::move(model);
  } catch (const std::exception& error) {
    if (!served.model) throw;
    served.why_no_text = error.what();
    log(LogLevel::Warning, text("{} takes no text: {}", quote(served.facts.name), error.what()));
  }
}

std::shared_ptr<ServedModel> Loader::load(const Source& source, int64_t version, ServedModels parts) const {
  if (!is_utf8(source.name)) fail(ErrorKind::InvalidModel, "its name is not UTF-8");
  const ModelConfig& config = source.config;
  const VersionFile& file = source.versions.at(version);
  const laneway::ModelOptions options = options_for(config);
  auto served = std::make_shared<ServedModel>();
  served->facts = {.name = source.name,
                   .version = std::to_string(version),
                   .version_policy = config.version_policy,
                   .parameters = config.parameters,
                   .queueing = config.queueing,
                   .steps = config.steps};
  add_queues(options_.limits.queue, options.max_batch, *served);
  served->parts = std::move(parts);
  if (!config.steps.empty()) {
    served->model = join_ensemble(runtime_, config, served->parts);
  } else if (!file.path.empty()) {
    load_file(file.path, options, *served);
  }
  if (served->model) describe_tensors(served->model_for(), config, options.max_batch, served->facts);
  if (config.sequences) {
    served->sequences = std::make_shared<Sequences>(served->model_for(), config, served->facts.outputs);
    served->facts.sequence_idle_microseconds = config.sequences->idle_microseconds;
  }
  if (!file.text_folder.empty()) add_text(file.text_folder, options, *served);
  run_warmups(*served, config);
  if (options_.warms && config.steps.empty()) warm(*served, options.max_batch, options_);
  return served;
}

}  // namespace lw::server
