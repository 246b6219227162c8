// A pipeline with every list at its longest, which is how it runs where the host cannot wait for a count.
#pragma once

#include "pipeline/program.h"

namespace lw::pipeline {

// Each is as Executable's, for inputs that the program has checked. The first two refuse, by name, a stage that needs
// the host.
std::vector<Shape> padded_output_shapes(const Program& program, const std::vector<Tensor>& inputs);
std::shared_ptr<Ticket> enqueue_padded(const Program& program, void* stream, const Request& request);

// For lists of any length, up to the first stage that only running shows the shapes of.
void warm_stages(const Program& program, const std::vector<Tensor>& inputs, size_t callers);

}  // namespace lw::pipeline
