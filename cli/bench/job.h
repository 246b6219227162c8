// What bench asks of a side's process, and what it gets back.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/tensor.h"
#include "cli/bench/accuracy.h"
#include "cli/bench/diagnosis.h"
#include "cli/bench/profile.h"
#include "cli/settings.h"

namespace lw::cli {

// A thread that sent one request over and over could not tell a fresh result from a stale one.
constexpr size_t kExamplesPerThread = 2;

// The inputs or the outputs of a request, in the order of the model's signature.
using Tensors = std::vector<Tensor>;

// A measurement ends at the first of these that is given.
struct Limits {
  std::optional<double> seconds;
  std::optional<size_t> requests;
};

struct Job {
  std::string side;                 // laneway, shared, sessions or expert
  std::vector<std::string> models;  // with beside_threads, the last is the one beside the others
  std::vector<std::string> inputs;  // these two as on the command line
  std::vector<std::string> dims;
  Settings settings;
  std::string ort_library;
  std::optional<int> gpu;          // its ordinal
  std::vector<int> thread_counts;  // ascending
  int beside_threads = 0;
  Limits limits;
  std::optional<double> warm_up_seconds;  // the most; the default depends on whether shapes vary
  bool watch_memory = false;
  bool profile = false;
  bool diagnoses = false;
  std::string trace;  // a path; empty for none
  Metric metric = Metric::Values;
  std::vector<Tensors> right_outputs;  // by request's number, for the expert set-up, which binds their shapes

  size_t measured_models() const { return models.size() - (beside_threads > 0 ? 1 : 0); }

  static auto fields(auto& self) {
    return std::tie(self.side, self.models, self.inputs, self.dims, self.settings, self.ort_library, self.gpu,
                    self.thread_counts, self.beside_threads, self.limits, self.warm_up_seconds, self.watch_memory,
                    self.profile, self.diagnoses, self.trace, self.metric, self.right_outputs);
  }
};

// Names the same request in every process.
struct RequestId {
  size_t model = 0;
  uint64_t number = 0;

  auto operator<=>(const RequestId&) const = default;
};

// The outputs of one call, kept to be checked once the side has ended.
struct Sample {
  RequestId request;
  size_t thread = 0;
  Tensors outputs;

  static auto fields(auto& self) { return std::tie(self.request, self.thread, self.outputs); }
};

// Of the requests that succeeded.
struct Speed {
  size_t requests = 0;
  double seconds = 0;
  double items_per_second = 0;
  double p50_ms = 0;
  double p99_ms = 0;
};

// Each shape's first run, against the faster of two later ones.
struct FirstRuns {
  size_t shapes = 0;
  size_t stalled = 0;  // they took more than twice the later run plus 2 ms
  double median_ratio = 0;
  double worst_first_ms = 0;  // of the shape that came nearest to that bound, or passed it furthest
  double worst_later_ms = 0;
};

// From Runtime::stats(). The counts are of the timed period, and cover the model beside too.
struct RuntimeFigures {
  double mean_batch_size = 0;
  size_t split = 0;
  size_t variants_compiled = 0;
  size_t shapes_tuned = 0;
  double peak_charged_mib = 0;
};

struct Figures {
  Speed speed;
  size_t failed = 0;
  std::optional<Speed> beside;
  std::optional<FirstRuns> first_runs;
  std::optional<RuntimeFigures> runtime;
  std::optional<double> device_mib;  // at the end or, with watch_memory, the most so far
  double load_seconds = 0;
  double first_result_seconds = 0;  // from the start of loading
  double warm_seconds = 0;
  size_t checked = 0;
  double largest_error = 0;
};

struct MemoryReading {
  double seconds = 0;
  double mib = 0;
};

// Device memory since the side began.
struct Timeline {
  size_t readings = 0;
  std::vector<MemoryReading> changes;  // and the latest reading

  static auto fields(auto& self) { return std::tie(self.readings, self.changes); }
};

// Of one side at one thread count.
struct Outcome {
  int threads = 0;
  std::optional<Figures> figures;
  std::string error;     // with figures: requests failed, or an output was wrong; without: the side failed
  bool refused = false;  // the failure is that the side cannot run such a model
  Timeline timeline;
  Profile profile;
  Diagnosis diagnosis;
  std::vector<Sample> samples;

  static auto fields(auto& self) {
    return std::tie(self.threads, self.figures, self.error, self.refused, self.timeline, self.profile, self.diagnosis,
                    self.samples);
  }
};

}  // namespace lw::cli
