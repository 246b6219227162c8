#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bench/gpu.h"
#include "cli/bench/workload.h"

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

// What the outputs were checked against.
struct Checks {
  std::string oracle;  // empty if nothing was checked
  std::string compare;
  double tolerance = 0;
  double separation = 0;
};

struct Report {
  Job job;  // Laneway's
  std::span<const Workload> workloads;
  std::optional<std::string> against_model;
  std::optional<std::string> ort_version;
  std::optional<GpuInfo> gpu;
  Checks checks;
  std::vector<Result> results;

  bool ok() const;
};

// For people: the heading goes out first, each result when it is known, and the checks last.
void print_heading(const Report& report);
void print_result(const Report& report, const Result& result);
void print_checks(const Checks& checks);

// As docs/cli.md describes it.
std::string to_json(const Report& report);

}  // namespace lw::cli
