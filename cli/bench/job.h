// What bench asks of a side's process, and what it gets back.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/tensor.h"

namespace lw::cli {

// A thread that sent one request over and over could not tell a fresh result from a stale one.
constexpr size_t kExamplesPerThread = 2;

// A request and its right outputs, in the order of the model's signature.
struct Example {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

  static auto fields(auto& self) { return std::tie(self.inputs, self.outputs); }
};

struct Job {
  std::string side;  // laneway, shared, sessions or expert
  std::string model;
  std::string ort_library;
  std::string device;
  std::optional<int> gpu;  // its ordinal
  std::string precision;
  std::vector<int> thread_counts;  // ascending
  double seconds = 0;
  double tolerance = 0;
  std::vector<Example> examples;  // kExamplesPerThread for the first thread, then for the second, and so on

  static auto fields(auto& self) {
    return std::tie(self.side, self.model, self.ort_library, self.device, self.gpu, self.precision, self.thread_counts,
                    self.seconds, self.tolerance, self.examples);
  }
};

struct Figures {
  double requests_per_second = 0;
  double p50_ms = 0;
  double p99_ms = 0;
  std::optional<double> device_mib;
  double load_seconds = 0;
  double warm_seconds = 0;
  size_t requests = 0;
  size_t checked = 0;
  double largest_error = 0;
};

// Of one side at one thread count.
struct Outcome {
  int threads = 0;
  std::optional<Figures> figures;
  std::string error;     // with figures: an output was wrong; without: the side failed
  bool refused = false;  // the failure is that the side cannot run such a model

  static auto fields(auto& self) { return std::tie(self.threads, self.figures, self.error, self.refused); }
};

}  // namespace lw::cli
