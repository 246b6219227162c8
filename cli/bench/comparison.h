#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/bench/report.h"

namespace lw::cli {

// Gives a side's outcome for each thread count.
using MeasureSide = std::function<std::vector<Outcome>(const std::string& side)>;

// Measures Laneway and then each of ORT's `setups`, no side twice, and hands over each result when it is known.
void compare_sides(const std::vector<std::string>& setups, const MeasureSide& measure,
                   const std::function<void(const Result&)>& deliver);

}  // namespace lw::cli
