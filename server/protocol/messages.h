// The calls of the Open Inference Protocol, apart from how they travel. Nothing in this folder keeps state or touches
// a socket, and whatever is wrong with a client's bytes is thrown as a Failure.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "server/protocol/failure.h"

namespace lw::server {

constexpr size_t kMostTensors = 4096;
constexpr size_t kHighestRank = 32;
constexpr int kDeepestJson = 64;

struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes own(std::string bytes);
};

// Bytes to send, in which a large tensor stays where it lies.
class Pieces {
 public:
  std::string& tail() { return tail_; }
  void add(const Bytes& bytes);
  size_t size() const { return size_ + tail_.size(); }
  std::vector<Bytes> finish() &&;

 private:
  void close_tail();

  std::vector<Bytes> pieces_;
  size_t size_ = 0;
  std::string tail_;
};

enum class Verb : uint8_t {
  Live,
  Ready,
  ServerMetadata,
  ModelReady,
  ModelMetadata,
  ModelConfig,
  ModelStatistics,
  Index,
  Load,
  Unload,
  Infer,
  InferStream,
  Metrics,
  RegionStatus,
  RegisterRegion,
  UnregisterRegion,
  ListTextModels,
  Embed,
  Complete,
  Chat,
  Rerank,
};

constexpr bool is_about_regions(Verb verb) { return verb >= Verb::RegionStatus && verb <= Verb::UnregisterRegion; }
constexpr bool takes_text(Verb verb) { return verb >= Verb::Embed; }

// It changes what later calls find.
constexpr bool changes_server(Verb verb) {
  return verb == Verb::Load || verb == Verb::Unload || verb == Verb::RegisterRegion || verb == Verb::UnregisterRegion;
}

// Memory of a client's on this machine.
struct RegionFacts {
  std::string name;  // empty for all, in a call that may mean that
  bool is_cuda = false;
  std::string key;  // for shm_open, or the bytes of a CUDA IPC handle
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t gpu = 0;
};

// Where a tensor lies in a region.
struct SharedSpan {
  std::optional<std::string> region;
  uint64_t offset = 0;
  std::optional<uint64_t> bytes;

  // Whether the tensor is in shared memory. It refuses a span that is given in part.
  bool is_given(std::string_view tensor) const;
};

struct Call {
  Verb verb = Verb::Live;
  std::string model;
  std::string version;      // empty for the highest that is served
  bool only_ready = false;  // of an index
  RegionFacts region;
};

// Its data is little-endian and row-major. Each string follows its length, which takes four bytes.
struct WireTensor {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;
  Bytes data;
  bool is_binary = true;  // for an output over HTTP; otherwise it is written as JSON
  SharedSpan shared;      // in place of the data
};

struct WantedOutput {
  std::string name;
  std::optional<bool> is_binary;
  uint64_t classes = 0;  // above 0, the highest scores are wanted in place of the tensor
  SharedSpan shared;
};

struct SequenceStep {
  std::string id;  // empty for none; a number is in decimal
  bool is_number = false;
  bool starts = false;
  bool ends = false;
};

struct InferRequest {
  std::string id;
  std::vector<WireTensor> inputs;
  std::vector<WantedOutput> outputs;  // empty for all
  bool wants_binary = false;          // where an output does not say
  uint64_t timeout_microseconds = 0;  // 0 for none
  uint64_t priority = 0;              // 1 is the highest, and 0 the model's default
  SequenceStep sequence;
};

struct InferResponse {
  std::string model;
  std::string version;
  std::string id;
  std::vector<WireTensor> outputs;
};

struct Datatype {
  DType dtype;
  std::string_view name;         // "FP32"
  std::string_view config_name;  // "TYPE_FP32"
  int config_number;
};

// Null for a type that the protocol lacks.
const Datatype* datatype_of(DType dtype);
std::optional<DType> dtype_of_config_number(int number);
DType parse_datatype(std::string_view name, std::string_view input);

// How many elements the input's shape calls for.
size_t count_elements(const WireTensor& input);

// Checks that `bytes` is what the type and shape call for. Not for strings.
void check_size(const WireTensor& input, size_t bytes);

// Checks that the data is what the type and shape call for, and moves it if its address does not suit the type.
void settle(WireTensor& input);

// Triton's would bring a configuration or files of the client's.
[[noreturn]] void refuse_load_parameter(std::string_view name);

// Refuses one more item where there are `limit` already.
void check_count(size_t count, size_t limit, const char* items);

std::string to_base64(std::string_view bytes);
std::string from_base64(std::string_view digits);

void append_string(std::string& data, std::string_view element);
std::vector<std::string_view> split_strings(const WireTensor& tensor);

}  // namespace lw::server
