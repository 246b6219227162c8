#include "runtime/options.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "base/error.h"

namespace lw {
namespace {

constexpr int kMostLanes = 1024;

// "a, b or c"
std::string alternatives(std::span<const std::string> names) {
  return names.size() == 1 ? names[0] : text("{} or {}", join(names.first(names.size() - 1)), names.back());
}

void check_names(std::span<const Option> given, std::string_view owner, const std::vector<std::string>& known) {
  for (const Option& option : given) {
    if (std::ranges::find(known, option.name) == known.end()) {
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

std::optional<int> parse_natural(std::string_view digits) {
  int number = 0;
  const char* const first = digits.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): `last` bounds it
  const char* const last = first + digits.size();
  const auto [end, error] = std::from_chars(first, last, number);
  if (error != std::errc() || end != last || digits.starts_with('-')) return std::nullopt;
  return number;
}

DeviceChoice parse_device(const Option& option) {
  using Kind = DeviceChoice::Kind;
  constexpr std::string_view kNumberedGpu = "cuda:";
  if (option.value == "auto") return {Kind::Auto};
  if (option.value == "cuda") return {Kind::Cuda};
  if (option.value == "cpu") return {Kind::Cpu};
  if (option.value == "reference") return {Kind::Reference};
  if (option.value.starts_with(kNumberedGpu)) {
    if (const auto ordinal = parse_natural(option.value.substr(kNumberedGpu.size()))) return {Kind::Cuda, *ordinal};
  }
  const std::vector<std::string> known{"auto", "cuda", "cuda:0", "cpu", "reference"};
  // By spelling alone, "gpu" would be sent to the CPU.
  refuse_value(option, known, option.value.starts_with("gpu") ? "cuda" : nearest(option.value, known));
}

int parse_max_lanes(const Option& option) {
  const int lanes = parse_natural(option.value).value_or(0);
  if (lanes < 1 || lanes > kMostLanes) {
    fail(ErrorKind::InvalidArgument, "option {}: expected a whole number from 1 to {}, got {}", quote(option.name),
         kMostLanes, quote(option.value));
  }
  return lanes;
}

Precision parse_precision(const Option& option) {
  if (option.value == "default") return Precision::Default;
  if (option.value == "fp32") return Precision::Fp32;
  if (option.value == "fp16") return Precision::Fp16;
  if (option.value == "bf16") return Precision::Bf16;
  const std::vector<std::string> known{"default", "fp32", "fp16", "bf16"};
  refuse_value(option, known, nearest(option.value, known));
}

}  // namespace

RuntimeOptions parse_runtime_options(std::span<const Option> given) {
  check_names(given, "runtime", {"device", "max_lanes"});
  RuntimeOptions options;
  for (const Option& option : given) {
    if (option.name == "device") options.device = parse_device(option);
    if (option.name == "max_lanes") options.max_lanes = parse_max_lanes(option);
  }
  return options;
}

ModelOptions parse_model_options(std::span<const Option> given) {
  check_names(given, "model", {"precision"});
  ModelOptions options;
  for (const Option& option : given) {
    if (option.name == "precision") options.precision = parse_precision(option);
  }
  return options;
}

}  // namespace lw
