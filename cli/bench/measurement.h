#pragma once

#include <functional>

#include "cli/bench/crew.h"
#include "cli/bench/memory_watch.h"

namespace lw::cli {

// Takes one side through rising thread counts.
class Measurement {
 public:
  // `device_mib` gives the device memory in use, and is empty without a GPU. The references outlive this object.
  Measurement(const Job& job, std::span<const Workload> workloads, Side& side, std::function<double()> device_mib);

  // Loads, warms up and times. Throws what the side throws, except for timed requests, whose failures it counts.
  Outcome at(int threads);

 private:
  struct Rounds {
    Round measured;
    Round beside;
  };

  Rounds run(const Limits& limits);
  void warm_up(double most_seconds);
  double short_round_seconds() const;
  void add_diagnosis(Outcome& outcome);
  void add_profile(Outcome& outcome);
  FirstRuns compare_first_runs(const std::vector<Call>& calls);

  const Job& job_;
  std::span<const Workload> workloads_;
  Side& side_;
  std::function<double()> device_mib_;
  std::optional<MemoryWatch> watch_;
  Crew crew_;
  std::optional<Crew> beside_;
  double load_seconds_ = 0;
  std::optional<double> first_result_seconds_;
  std::vector<trace::Timeline> traced_;  // one for each count of threads so far
};

}  // namespace lw::cli
