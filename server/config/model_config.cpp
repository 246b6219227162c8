#include "server/config/model_config.h"

#include <algorithm>
#include <sstream>

#include "base/decimal.h"
#include "server/config/parse.h"
#include "server/config/precision.h"
#include "server/config/scheduling.h"
#include "server/text_file.h"

namespace lw::server {
namespace {

namespace fs = std::filesystem;

void check_runs_onnx(const char* setting, const std::string& value, std::initializer_list<std::string_view> known) {
  if (value.empty() || std::ranges::count(known, value) > 0) return;
  refuse_config("{} is {}, and Laneway serves only {}", setting, quote(value), quote(*known.begin()));
}

void check_is_unset(bool is_set, std::string_view setting, const char* lacking) {
  if (is_set) refuse_config("{} is set, and Laneway has no {}", setting, lacking);
}

void check_features(const triton::ModelConfig& given) {
  check_runs_onnx("platform", given.platform(), {"onnxruntime_onnx", kPlatform, "ensemble"});
  check_runs_onnx("backend", given.backend(), {"onnxruntime", kBackend});
  check_runs_onnx("runtime", given.runtime(), {"libtriton_onnxruntime.so"});
  check_is_unset(!given.batch_input().empty(), "batch_input", "ragged batches");
  check_is_unset(!given.batch_output().empty(), "batch_output", "ragged batches");
  check_is_unset(given.model_transaction_policy().decoupled(), "model_transaction_policy.decoupled", "streams");
  check_is_unset(!given.cc_model_filenames().empty(), "cc_model_filenames", "choice of files by GPU");
  check_is_unset(!given.model_operations().op_library_filename().empty(), "model_operations", "operator libraries");
  check_is_unset(!given.model_repository_agents().agents().empty(), "model_repository_agents", "repository agents");
}

VersionPolicy version_policy_of(const triton::VersionPolicy& given) {
  if (given.has_all()) return AllVersions{};
  if (given.has_specific()) {
    const auto& versions = given.specific().versions();
    if (versions.empty()) refuse_config("version_policy.specific lists no versions");
    return SpecificVersions{{versions.begin(), versions.end()}};
  }
  if (!given.has_latest()) return LatestVersions{};
  if (given.latest().num_versions() == 0) refuse_config("version_policy.latest needs a num_versions above 0");
  return LatestVersions{given.latest().num_versions()};
}

// Free sizes pair up in order, so each stretch between them must hold as many elements in both shapes.
std::vector<uint64_t> fixed_stretches(const Shape& shape) {
  std::vector<uint64_t> elements{1};
  for (const int64_t size : shape) {
    if (size < 0) elements.push_back(1);
    if (size >= 0) elements.back() *= static_cast<uint64_t>(size);
  }
  return elements;
}

template <typename Tensor>
TensorConfig tensor_config_of(const Tensor& given, const char* role, const std::vector<TensorConfig>& earlier) {
  const std::string title = text("{} {}", role, quote(given.name()));
  if (std::ranges::count(earlier, given.name(), &TensorConfig::name) > 0) refuse_config("{} is listed twice", title);
  check_is_unset(given.is_shape_tensor(), "is_shape_tensor of " + title, "shape tensors");
  check_is_unset(given.is_non_linear_format_io(), "is_non_linear_format_io of " + title, "such formats");
  TensorConfig tensor{.name = given.name(), .dims = {given.dims().begin(), given.dims().end()}};
  if (given.data_type() != triton::TYPE_INVALID) {
    tensor.dtype = dtype_of_config_number(given.data_type());
    if (!tensor.dtype) refuse_config("{} has the unknown data_type {}", title, static_cast<int>(given.data_type()));
  }
  if (given.has_reshape()) {
    const Shape& reshape =
        tensor.extras.reshape.emplace(given.reshape().shape().begin(), given.reshape().shape().end());
    if (fixed_stretches(tensor.dims) != fixed_stretches(reshape)) {
      refuse_config("{} has dims [{}] and reshape [{}], which differ in their elements", title, join(tensor.dims),
                    join(reshape));
    }
  }
  return tensor;
}

std::string read_config_file(const fs::path& path, const char* setting) {
  try {
    return read_text_file(path);
  } catch (const Error& error) {
    refuse_config("{}{}", setting, error.what());
  }
}

std::vector<std::string> read_labels(const fs::path& folder, const std::string& filename) {
  check_stays_in_folder("label_filename", filename);
  std::istringstream lines(read_config_file(folder / filename, "label_filename: "));
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line);) labels.emplace_back(trim_spaces(line));
  return labels;
}

void add_tensors(const triton::ModelConfig& given, const fs::path& folder, ModelConfig& config) {
  for (const triton::Input& input : given.input()) {
    check_is_unset(input.allow_ragged_batch(), "allow_ragged_batch of input " + quote(input.name()), "ragged batches");
    TensorExtras& extras = config.inputs.emplace_back(tensor_config_of(input, "input", config.inputs)).extras;
    extras.format_name = triton::Input::Format_Name(input.format());
    extras.format_number = input.format();
  }
  for (const triton::Output& output : given.output()) {
    TensorExtras& extras = config.outputs.emplace_back(tensor_config_of(output, "output", config.outputs)).extras;
    extras.label_filename = output.label_filename();
    if (!extras.label_filename.empty()) extras.labels = read_labels(folder, extras.label_filename);
  }
}

std::vector<std::string> ignored_settings(const triton::ModelConfig& given, const std::string& name) {
  const triton::DynamicBatching& batching = given.dynamic_batching();
  triton::Optimization optimization = given.optimization();
  optimization.clear_priority();
  std::vector<std::string> ignored;
  for (const auto& [setting, is_set] : {std::pair("name", !given.name().empty() && given.name() != name),
                                        std::pair("preferred_batch_size", !batching.preferred_batch_size().empty()),
                                        std::pair("instance_group", !given.instance_group().empty()),
                                        std::pair("optimization", optimization.ByteSizeLong() > 0),
                                        std::pair("parameters", !given.parameters().empty()),
                                        std::pair("response_cache", given.response_cache().enable()),
                                        std::pair("metric_tags", !given.metric_tags().empty()),
                                        std::pair("model_metrics", given.has_model_metrics())}) {
    if (is_set) ignored.emplace_back(setting);
  }
  return ignored;
}

}  // namespace

void check_stays_in_folder(const char* setting, const fs::path& path) {
  if (path.has_root_path() || std::ranges::count(path, fs::path("..")) > 0) {
    refuse_config("{} is {}, which leaves its folder", setting, quote(path.string()));
  }
}

ModelConfig read_model_config(const fs::path& folder) {
  const fs::path path = folder / "config.pbtxt";
  if (std::error_code unreadable; !fs::exists(fs::symlink_status(path, unreadable))) return {};
  const triton::ModelConfig given = parse_config_text(read_config_file(path, ""));
  check_features(given);

  ModelConfig config;
  config.version_policy = version_policy_of(given.version_policy());
  config.precision = configured_precision(given);
  config.ignored = ignored_settings(given, folder.filename().string());
  check_stays_in_folder("default_model_filename", given.default_model_filename());
  if (!given.default_model_filename().empty()) config.filename = given.default_model_filename();
  if (given.max_batch_size() < 0) refuse_config("max_batch_size is {}; expected 0 or more", given.max_batch_size());
  if (given.batching_case() == triton::ModelConfig::kMaxBatchSize) config.max_batch_size = given.max_batch_size();
  add_tensors(given, folder, config);
  read_scheduling(given, folder, config);
  for (const triton::ParameterEntry& entry : given.parameters()) {
    config.parameters[entry.key()] = entry.value().string_value();
  }
  return config;
}

}  // namespace lw::server
