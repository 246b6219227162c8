#pragma once

#include "cuda/program.h"
#include "cuda/shared_resources.h"

namespace lw::cuda {

struct TuningOptions {
  bool in_background = false;  // leave most cores, and half of the GPU's time, to requests
  std::function<bool()> should_stop = [] { return false; };
};

// The fastest way to run each step at these sizes, among those that agree with the first choice. Results are kept in
// the disk cache. Nothing if it is stopped, or if requests need the memory that it would take.
std::optional<std::vector<Launcher>> tune(const Program& program, const plan::Binding& binding, SharedResources& shared,
                                          const TuningOptions& options);

}  // namespace lw::cuda
