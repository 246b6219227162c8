#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bench/gpu.h"
#include "cli/bench/job.h"
#include "cli/bench/oracle.h"

namespace lw::cli {

// Laneway's figures over another side's.
struct Ratios {
  double throughput = 0;
  double p50 = 0;
  double p99 = 0;
  std::optional<double> device_memory;
};

// The expert set-up's figures are another's.
struct Fallback {
  std::string side;
  std::string reason;
};

struct Result {
  std::string side;
  Outcome outcome;
  std::optional<Fallback> fallback;
  std::optional<Ratios> ratios;
};

struct Report {
  std::string model;
  std::optional<std::string> against_model;
  std::optional<std::string> ort_version;
  std::string device;
  std::optional<GpuInfo> gpu;
  std::string precision;
  double seconds = 0;
  int64_t batch = 1;
  std::vector<TensorInfo> inputs;  // with the shapes in use
  Oracle oracle;
  double tolerance = 0;
  std::vector<Result> results;

  bool ok() const;
  double items_per_second(const Figures& figures) const {
    return figures.requests_per_second * static_cast<double>(batch);
  }
};

// For people: the heading goes out first, and each result when it is known.
void print_heading(const Report& report);
void print_result(const Report& report, const Result& result);

// As docs/cli.md describes it.
std::string to_json(const Report& report);

}  // namespace lw::cli
