#pragma once

#include <functional>

#include "cli/bench/crew.h"

namespace lw::cli {

// Takes one side through rising thread counts.
class Measurement {
 public:
  // `device_mib` gives the device memory in use, or nothing without a GPU. The references outlive this object.
  Measurement(const Job& job, const Signature& signature, Side& side,
              std::function<std::optional<double>()> device_mib);

  // Loads, warms up, times, and checks the outputs. Throws what the side throws.
  Outcome at(int threads);

 private:
  void warm_up();
  void check(const std::vector<Sample>& samples, Figures& figures, std::string& error) const;

  const Job& job_;
  const Signature& signature_;
  Side& side_;
  std::function<std::optional<double>()> device_mib_;
  Crew crew_;
  double load_seconds_ = 0;
};

}  // namespace lw::cli
