// Options arrive as text. An unknown name or value is an InvalidArgument error that names the nearest known one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/precision.h"

namespace lw {

struct Option {
  std::string_view name;
  std::string_view value;
};

struct DeviceChoice {
  enum class Kind : uint8_t { Auto, Cuda, Cpu, Reference };

  Kind kind = Kind::Auto;
  int ordinal = 0;
};

struct RuntimeOptions {
  DeviceChoice device;
  std::optional<int> max_lanes;
};

struct ModelOptions {
  Precision precision = Precision::Default;
};

RuntimeOptions parse_runtime_options(std::span<const Option> given);
ModelOptions parse_model_options(std::span<const Option> given);

}  // namespace lw
