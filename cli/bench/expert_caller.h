#pragma once

#include "cli/bench/gpu.h"
#include "cli/bench/side.h"
#include "ort/session.h"

namespace lw::cli {

// Binds device buffers to a session that has CUDA graphs and `stream`, and has ORT capture its graph. ORT keeps a graph
// for each thread, and captures in a mode that any other thread's allocation breaks. Throws Unsupported if it cannot.
std::unique_ptr<Caller> make_expert_caller(const ort::Library& library, const ort::Session& session, const Gpu& gpu,
                                           CUstream stream, std::span<const Tensors> examples,
                                           const Tensors& outputs_like);

}  // namespace lw::cli
