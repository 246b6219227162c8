// A request that is enqueued under the caller's capture becomes part of a graph that may outlive the model.
#pragma once

#include <functional>
#include <memory>

#include "cuda/resources.h"

namespace lw::cuda {

// The graph that `stream` is capturing into, or null.
CUgraph graph_under_capture(CUstream stream);

// Orders on `stream`, which is capturing, what `enqueue` puts on another stream whose capture ends with this call.
void capture_as_child(const Gpu& gpu, CUstream stream, const std::function<void(CUstream)>& enqueue);

// Keeps `resources` for as long as the graph, its copies and its launches last.
void keep_alive_with(CUgraph graph, std::shared_ptr<const void> resources);

// The driver lets go of them on a thread that may not call it, so they are freed here, later.
void free_what_graphs_released();

}  // namespace lw::cuda
