#pragma once

#include <vector>

#include "cli/bench/job.h"

namespace lw::cli {

// Measures the job's side in a process of its own. Gives an outcome for each thread count, however that process ends.
std::vector<Outcome> run_side(const Job& job);

}  // namespace lw::cli
