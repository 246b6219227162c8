#include "server/config/scheduling.h"

#include "base/file_copy.h"

namespace lw::server {
namespace {

QueuePolicy policy_of(const triton::QueuePolicy& given) {
  return {given.timeout_action() == given.REJECT ? given.default_timeout_microseconds() : 0, given.max_queue_size()};
}

Queueing queueing_of(const triton::DynamicBatching& given) {
  Queueing queueing{given.max_queue_delay_microseconds(),
                    given.priority_levels(),
                    given.default_priority_level(),
                    {{0, policy_of(given.default_queue_policy())}}};
  const auto check_level = [&](const char* setting, uint64_t level) {
    if (level < 1 || level > queueing.levels)
      refuse_config("{} has the level {}, and priority_levels is {}", setting, level, queueing.levels);
  };
  if (queueing.levels > 0) check_level("default_priority_level", queueing.default_level);
  for (const auto& entry : given.priority_queue_policy()) {
    check_level("priority_queue_policy", entry.key());
    queueing.policies[entry.key()] = policy_of(entry.value());
  }
  return queueing;
}

DType dtype_of_sample(triton::DataType type, const std::string& name) {
  if (const std::optional<DType> dtype = dtype_of_config_number(type)) return *dtype;
  refuse_config("{} needs a data_type", quote(name));
}

std::optional<std::string> read_sample_file(const char* setting, const std::filesystem::path& folder,
                                            const std::string& name) {
  if (name.empty()) return std::nullopt;
  check_stays_in_folder(setting, name);
  try {
    return std::string(copy_of_file(folder / name).contents());
  } catch (const Error& error) {
    refuse_config("{}: {}", setting, error.what());
  }
}

Control control_of(const triton::SequenceBatching::ControlInput& input) {
  if (input.control_size() != 1) refuse_config("control_input {} needs one control", quote(input.name()));
  const triton::SequenceBatching::Control& given = input.control(0);
  Control control{input.name(), static_cast<Control::Kind>(given.kind())};
  const auto take = [&](const auto& values, DType dtype) {
    if (values.size() != 2) return false;
    control.dtype = dtype;
    control.off_and_on = {static_cast<double>(values[0]), static_cast<double>(values[1])};
    return true;
  };
  if (control.kind == Control::Kind::Id) {
    control.dtype = dtype_of_sample(given.data_type(), input.name());
    if (is_float(control.dtype) || control.dtype == DType::Bool)
      refuse_config("control_input {} must be an integer or a string", quote(input.name()));
  } else if (!take(given.int32_false_true(), DType::Int32) && !take(given.fp32_false_true(), DType::Float32) &&
             !take(given.bool_false_true(), DType::Bool)) {
    refuse_config("control_input {} needs two values, for false and for true", quote(input.name()));
  }
  return control;
}

SequenceState state_of(const triton::SequenceBatching::State& given, const std::filesystem::path& folder) {
  const std::string& name = given.input_name();
  Sample first{name, dtype_of_sample(given.data_type(), name), {given.dims().begin(), given.dims().end()}};
  if (given.initial_state_size() > 1) refuse_config("state {} has more than one initial_state", quote(name));
  for (const auto& initial : given.initial_state()) {
    first.dims.assign(initial.dims().begin(), initial.dims().end());
    first.data = read_sample_file("data_file", folder / "initial_state", initial.data_file());
  }
  for (int64_t& size : first.dims) size = size < 0 ? 1 : size;
  return {std::move(first), given.output_name()};
}

SequenceConfig sequences_of(const triton::SequenceBatching& given, const std::filesystem::path& folder) {
  if (given.iterative_sequence()) refuse_config("iterative_sequence is set, and Laneway has no such sequences");
  SequenceConfig config;
  if (given.max_sequence_idle_microseconds() > 0) config.idle_microseconds = given.max_sequence_idle_microseconds();
  for (const auto& input : given.control_input()) config.controls.push_back(control_of(input));
  for (const auto& state : given.state()) config.states.push_back(state_of(state, folder));
  return config;
}

EnsembleStep step_of(const triton::Ensemble::Step& given) {
  // Triton's documents write -1, and protobuf's default is 0.
  EnsembleStep step{given.model_name(), given.model_version() == 0 ? -1 : given.model_version()};
  for (const triton::StringEntry& entry : given.input_map()) step.inputs[entry.key()] = entry.value();
  for (const triton::StringEntry& entry : given.output_map()) step.outputs[entry.key()] = entry.value();
  return step;
}

Warmup warmup_of(const triton::Warmup& given, const std::filesystem::path& folder) {
  Warmup warmup{given.name(), std::max<int64_t>(given.batch_size(), 1), std::max(given.count(), 1U)};
  for (const auto& entry : given.inputs()) {
    const triton::Warmup::Sample& sample = entry.value();
    // Random bits would be out of range as indices.
    warmup.inputs.push_back({entry.key(),
                             dtype_of_sample(sample.data_type(), entry.key()),
                             {sample.dims().begin(), sample.dims().end()},
                             sample.random_data() ? 1.0 : 0.0,
                             read_sample_file("input_data_file", folder / "warmup", sample.input_data_file())});
  }
  return warmup;
}

}  // namespace

void read_scheduling(const triton::ModelConfig& given, const std::filesystem::path& folder, ModelConfig& config) {
  config.queueing = queueing_of(given.dynamic_batching());
  if (given.optimization().priority() == triton::Optimization::PRIORITY_MAX) config.priority = "high";
  if (given.optimization().priority() == triton::Optimization::PRIORITY_MIN) config.priority = "low";
  if (given.has_sequence_batching()) config.sequences = sequences_of(given.sequence_batching(), folder);
  for (const auto& step : given.ensemble_scheduling().step()) config.steps.push_back(step_of(step));
  if (config.steps.empty() && (given.has_ensemble_scheduling() || given.platform() == "ensemble"))
    refuse_config("an ensemble needs ensemble_scheduling, with a step");
  for (const triton::Warmup& warmup : given.model_warmup()) config.warmups.push_back(warmup_of(warmup, folder));
}

}  // namespace lw::server
