// The answers to all calls but inference, as JSON or as protobuf.
#pragma once

#include <chrono>
#include <map>

#include "server/protocol/messages.h"

namespace lw::server {

enum class Format : uint8_t { Json, Protobuf };

struct TensorFacts {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;  // -1 for a free dimension
  bool is_optional = false;
};

struct ModelFacts {
  std::string name;
  std::string version;
  std::vector<TensorFacts> inputs;
  std::vector<TensorFacts> outputs;
  int max_batch_size = 0;  // above 0, the first axis of every tensor counts rows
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
std::string describe_server(std::string_view version, Format format);
std::string describe_metadata(const ModelFacts& model, Format format);
std::string describe_config(const ModelFacts& model, Format format);
std::string describe_usage(const std::vector<UsageFacts>& models, Format format);
std::string describe_index(const std::vector<IndexEntry>& entries, Format format);

}  // namespace lw::server
