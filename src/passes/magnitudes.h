#pragma once

#include <vector>

#include "ir/graph.h"

namespace lw::passes {

// For each constant value in `wanted`, a bound on the magnitude of its elements. It is exact for weights that are only
// moved, and infinite or NaN where none is known. Other entries mean nothing.
std::vector<double> bound_magnitudes(const ir::Graph& graph, std::vector<bool> wanted);

}  // namespace lw::passes
