#include "runtime/options.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "base/byte_size.h"
#include "base/decimal.h"
#include "base/error.h"
#include "base/os.h"

namespace lw {
namespace {

constexpr int kMostLanes = 1024;
constexpr int kMostQueued = 1 << 20;
constexpr int kMostRows = 1 << 16;
constexpr std::string_view kProviderPrefix = "provider.";

// "a, b or c"
std::string alternatives(std::span<const std::string> names) {
  return names.size() == 1 ? names[0] : text("{} or {}", join(names.first(names.size() - 1)), names.back());
}

void check_names(std::span<const Option> given, std::string_view owner, const std::vector<std::string>& known) {
  for (const Option& option : given) {
    const bool is_for_provider = owner == "runtime" && option.name.starts_with(kProviderPrefix);
    if (!is_for_provider && std::ranges::find(known, option.name) == known.end()) {
      fail(ErrorKind::InvalidArgument, "unknown {} option {}; did you mean {}?", owner, quote(option.name),
           quote(nearest(option.name, known)));
    }
    if (std::ranges::count(given, option.name, &Option::name) > 1) {
      fail(ErrorKind::InvalidArgument, "option {} is given twice", quote(option.name));
    }
  }
}

[[noreturn]] void refuse_value(const Option& option, std::span<const std::string> known, std::string_view guess) {
  fail(ErrorKind::InvalidArgument, "option {}: expected {}, got {}; did you mean {}?", quote(option.name),
       alternatives(known), quote(option.value), quote(guess));
}

// "0,1". Empty for any other text.
std::vector<int> parse_ordinals(std::string_view list) {
  std::vector<int> ordinals;
  for (size_t start = 0, end = 0; end < list.size(); start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    const std::optional<int> ordinal = parse_integer<int>(trim_spaces(list.substr(start, end - start)));
    if (ordinal.value_or(-1) < 0) return {};
    if (std::ranges::count(ordinals, *ordinal) > 0) {
      fail(ErrorKind::InvalidArgument, "option \"device\" names GPU {} twice", *ordinal);
    }
    ordinals.push_back(*ordinal);
  }
  return ordinals;
}

DeviceChoice parse_device(const Option& option) {
  using Kind = DeviceChoice::Kind;
  constexpr std::string_view kNumberedGpu = "cuda:";
  constexpr std::string_view kProvider = "ort:";
  if (option.value == "auto") return {Kind::Auto};
  if (option.value == "cuda") return {Kind::Cuda};
  if (option.value == "cpu") return {Kind::Ort};
  if (option.value.starts_with(kProvider) && option.value != kProvider)
    return {Kind::Ort, 0, std::string(option.value.substr(kProvider.size()))};
  if (option.value == "reference") return {Kind::Reference};
  if (option.value.starts_with(kNumberedGpu)) {
    const std::vector<int> ordinals = parse_ordinals(option.value.substr(kNumberedGpu.size()));
    if (ordinals.size() == 1) return {Kind::Cuda, ordinals[0]};
    if (ordinals.size() > 1 || option.value == "cuda:all") return {.kind = Kind::SeveralCuda, .ordinals = ordinals};
  }
  const std::vector<std::string> known{"auto",     "cuda", "cuda:0",       "cuda:0,1",
                                       "cuda:all", "cpu",  "ort:PROVIDER", "reference"};
  // By spelling alone, "gpu" would be sent to the CPU.
  refuse_value(option, known, option.value.starts_with("gpu") ? "cuda" : nearest(option.value, known));
}

int parse_count(const Option& option, int most) {
  const int count = parse_integer<int>(trim_spaces(option.value)).value_or(0);
  if (count < 1 || count > most) {
    fail(ErrorKind::InvalidArgument, "option {}: expected a whole number from 1 to {}, got {}", quote(option.name),
         most, quote(option.value));
  }
  return count;
}

uint64_t parse_seed(const Option& option) {
  if (const std::optional<uint64_t> seed = parse_integer<uint64_t>(trim_spaces(option.value))) return *seed;
  fail(ErrorKind::InvalidArgument, "option {}: expected a whole number from 0 to {}, got {}", quote(option.name),
       UINT64_MAX, quote(option.value));
}

std::chrono::duration<double> parse_seconds(const Option& option) {
  const std::string_view digits = trim_spaces(option.value);
  double seconds = 0;
  const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), seconds).ptr;
  if (end == digits.data() + digits.size() && seconds > 0) return std::chrono::duration<double>(seconds);
  fail(ErrorKind::InvalidArgument, "option {}: expected seconds above 0, got {}", quote(option.name),
       quote(option.value));
}

size_t parse_size(const Option& option) { return parse_byte_size(option.value, text("option {}", quote(option.name))); }

// `known` is in the order of the enumerators.
template <typename Choice>
Choice parse_choice(const Option& option, const std::vector<std::string>& known) {
  const auto found = std::ranges::find(known, trim_spaces(option.value));
  if (found == known.end()) refuse_value(option, known, nearest(option.value, known));
  return static_cast<Choice>(found - known.begin());
}

}  // namespace

RuntimeOptions parse_runtime_options(std::span<const Option> given) {
  check_names(given, "runtime",
              {"device", "memory_budget", "pinned_budget", "max_lanes", "max_queue", "graphs", "ort_library", "trace",
               "tf32", "shared", "memory_share"});
  RuntimeOptions options;
  options.trace = environment("LANEWAY_TRACE").value_or("");
  for (const Option& option : given) {
    if (option.name == "device") options.device = parse_device({option.name, trim_spaces(option.value)});
    if (option.name == "memory_budget") options.gpu.memory_budget = parse_size(option);
    if (option.name == "pinned_budget") options.gpu.pinned_budget = parse_size(option);
    if (option.name == "max_lanes") options.max_lanes = parse_count(option, kMostLanes);
    if (option.name == "max_queue") options.max_queue = parse_count(option, kMostQueued);
    if (option.name == "graphs") options.gpu.graphs = parse_choice<cuda::Graphs>(option, {"on", "load", "off"});
    if (option.name == "trace") options.trace = option.value;
    if (option.name == "tf32") options.emulates_tf32 = parse_choice<bool>(option, {"false", "true"});
    if (option.name == "shared") options.is_shared = parse_choice<bool>(option, {"false", "true"});
    if (option.name == "memory_share") options.memory_share = parse_size(option);
    if (option.name == "ort_library") options.ort.library = option.value;
    if (option.name.starts_with(kProviderPrefix))
      options.ort.provider_options.emplace_back(option.name.substr(kProviderPrefix.size()), option.value);
  }
  if (options.emulates_tf32 && options.device.kind != DeviceChoice::Kind::Reference) {
    fail(ErrorKind::InvalidArgument,
         R"(option "tf32" is for the reference device; on a GPU, the model option "precision" decides)");
  }
  if (options.memory_share && !options.is_shared)
    fail(ErrorKind::InvalidArgument, R"(option "memory_share" needs the option "shared")");
  options.ort.provider = options.device.provider;
  if (options.ort.provider.empty() && !options.ort.provider_options.empty()) {
    fail(ErrorKind::InvalidArgument, "the provider option {} needs a device of the form ort:PROVIDER",
         quote(options.ort.provider_options[0].first));
  }
  return options;
}

ModelOptions parse_model_options(std::span<const Option> given) {
  check_names(given, "model",
              {"precision", "priority", "max_batch", "deterministic", "fallback", "seed", "external_data_folder",
               "on_demand", "idle_timeout"});
  using model::FallbackMode;
  ModelOptions options;
  if (const std::optional<std::string> value = environment("LANEWAY_FALLBACK"))
    options.fallback = parse_choice<FallbackMode>({"LANEWAY_FALLBACK", *value}, {"off", "on"});
  OnDemand terms;
  for (const Option& option : given) {
    if (option.name == "on_demand" && parse_choice<bool>(option, {"false", "true"})) options.on_demand.emplace();
    if (option.name == "idle_timeout") terms.idle_time = parse_seconds(option);
    if (option.name == "precision")
      options.precision = parse_choice<Precision>(option, {"default", "fp32", "fp16", "bf16"});
    if (option.name == "priority") options.queue.priority = parse_choice<Priority>(option, {"low", "normal", "high"});
    if (option.name == "fallback") {
      const auto mode = parse_choice<FallbackMode>(option, {"off", "on", "late"});
      // `late` only ever narrows what the environment allows.
      if (mode != FallbackMode::Late || options.fallback != FallbackMode::Off) options.fallback = mode;
    }
    if (option.name == "seed") options.seed = parse_seed(option);
    if (option.name == "external_data_folder") options.external_data_folder = option.value;
    if (option.name == "max_batch") options.queue.max_batch = parse_count(option, kMostRows);
    if (option.name == "deterministic") options.queue.deterministic = parse_choice<bool>(option, {"false", "true"});
  }
  if (terms.idle_time && !options.on_demand)
    fail(ErrorKind::InvalidArgument, R"(option "idle_timeout" needs the option "on_demand")");
  if (options.on_demand) options.on_demand = terms;
  return options;
}

}  // namespace lw
