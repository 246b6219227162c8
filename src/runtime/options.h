// Options arrive as text. An unknown name or value is an InvalidArgument error that names the nearest known one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/precision.h"
#include "cuda/cuda_device.h"
#include "model/from_onnx.h"
#include "ort/ort_device.h"
#include "scheduler/model_queue.h"

namespace lw {

struct Option {
  std::string_view name;
  std::string_view value;
};

struct DeviceChoice {
  enum class Kind : uint8_t { Auto, Cuda, SeveralCuda, Ort, Reference };

  Kind kind = Kind::Auto;
  int ordinal = 0;
  std::string provider;       // empty for cpu
  std::vector<int> ordinals;  // of several; empty for all
};

struct RuntimeOptions {
  DeviceChoice device;
  cuda::DeviceOptions gpu;  // its memory budget also holds on the reference device
  ort::DeviceOptions ort;
  std::optional<int> max_lanes;
  int max_queue = 1024;
  std::string trace;           // a path; empty for none
  bool emulates_tf32 = false;  // on the reference device: round where a GPU's plan does
  bool is_shared = false;
  std::optional<size_t> memory_share;
};

struct ModelOptions {
  Precision precision = Precision::Default;
  model::FallbackMode fallback = model::FallbackMode::On;
  QueueOptions queue;
  std::optional<OnDemand> on_demand;
  std::optional<uint64_t> seed;      // of the random nodes that have none of their own
  std::string external_data_folder;  // empty for the model's own
};

RuntimeOptions parse_runtime_options(std::span<const Option> given);
ModelOptions parse_model_options(std::span<const Option> given);

}  // namespace lw
