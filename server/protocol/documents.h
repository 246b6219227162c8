// The answers to all calls but inference, as JSON or as protobuf.
#pragma once

#include <chrono>
#include <map>
#include <set>
#include <variant>

#include "server/protocol/messages.h"

namespace lw::server {

enum class Format : uint8_t { Json, Protobuf };

// The protocol names a platform by the format of its files.
constexpr std::string_view kPlatform = "onnx_onnxv1";
constexpr std::string_view kBackend = "laneway";

// What only a config.pbtxt says of a tensor.
struct TensorExtras {
  std::optional<Shape> reshape;  // the shape in the model, without a batch axis
  std::string format_name = "FORMAT_NONE";
  int format_number = 0;
  std::string label_filename;
  std::vector<std::string> labels;

  bool operator==(const TensorExtras&) const = default;
};

struct TensorFacts {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;  // as clients see it; -1 for a free dimension
  bool is_optional = false;
  size_t position = 0;  // among the model's inputs or outputs
  Shape dims;           // the end of `shape` that config.pbtxt gives
  TensorExtras extras;
};

struct LatestVersions {
  uint32_t count = 1;
  bool operator==(const LatestVersions&) const = default;
};
struct AllVersions {
  bool operator==(const AllVersions&) const = default;
};
struct SpecificVersions {
  std::set<int64_t> versions;
  bool operator==(const SpecificVersions&) const = default;
};
using VersionPolicy = std::variant<LatestVersions, AllVersions, SpecificVersions>;

// A limit of 0 is none.
struct QueuePolicy {
  uint64_t timeout_microseconds = 0;
  size_t max_queue_size = 0;

  bool operator==(const QueuePolicy&) const = default;
};

struct Queueing {
  uint64_t max_delay_microseconds = 0;
  uint64_t levels = 0;  // of priority, where 1 is the highest
  uint64_t default_level = 0;
  std::map<uint64_t, QueuePolicy> policies;  // by level, and at 0 for the others

  bool operator==(const Queueing&) const = default;
};

struct EnsembleStep {
  std::string model;
  int64_t version = -1;                       // -1 for the highest
  std::map<std::string, std::string> inputs;  // from the model's names to the ensemble's
  std::map<std::string, std::string> outputs;

  bool operator==(const EnsembleStep&) const = default;
};

struct ModelFacts {
  std::string name;
  std::string version;
  VersionPolicy version_policy;
  std::map<std::string, std::string> parameters;
  std::vector<TensorFacts> inputs;
  std::vector<TensorFacts> outputs;
  int max_batch_size = 0;  // above 0, the first axis of every tensor counts rows
  Queueing queueing;
  std::vector<EnsembleStep> steps;
  std::optional<uint64_t> sequence_idle_microseconds;  // only for a model that takes sequences
};

struct Times {
  uint64_t count = 0;
  std::chrono::nanoseconds time{0};

  void add(std::chrono::nanoseconds one) {
    ++count;
    time += one;
  }
};

struct UsageFacts {
  std::string name;
  std::string version;
  std::chrono::system_clock::time_point latest;
  uint64_t rows = 0;
  Times succeeded;
  Times failed;
  Times queued;
  Times computed;
  std::map<size_t, Times> by_batch_size;  // the compute times of the requests that ran in batches of each size
};

struct IndexEntry {
  std::string name;
  std::string version;
  bool is_ready = false;
  std::string reason;
};

std::string describe_health(const char* quality, bool is_well, Format format);
std::string describe_server(std::string_view version, bool shares_memory, Format format);
std::string describe_metadata(const ModelFacts& model, const std::vector<std::string>& versions, Format format);
std::string describe_config(const ModelFacts& model, Format format);
std::string describe_usage(const std::vector<UsageFacts>& models, Format format);
std::string describe_regions(const std::vector<RegionFacts>& regions, Format format);
std::string describe_index(const std::vector<IndexEntry>& entries, Format format);

}  // namespace lw::server
