// A request that is enqueued under the caller's capture becomes part of a graph that may outlive the model.
#pragma once

#include <memory>

#include "cuda/driver.h"

namespace lw::cuda {

// The graph that `stream` is capturing into, or null.
CUgraph graph_under_capture(CUstream stream);

// Orders a copy of `child` on `stream`, which is capturing.
void append_to_capture(CUstream stream, CUgraph child);

// Keeps `resources` for as long as the graph, its copies and its launches last.
void keep_alive_with(CUgraph graph, std::shared_ptr<const void> resources);

// The driver lets go of them on a thread that may not call it, so they are freed here, later.
void free_what_graphs_released();

}  // namespace lw::cuda
