// A pipeline is a compiled model whose stages are models, fused steps and functions.
#pragma once

#include "model/pipeline/wire.h"

namespace lw::pipeline {

// With its models' highest priority, and deterministic if any of them is. Throws InvalidArgument.
model::Instance from_wires(const model::Engine& engine, std::vector<NamedWire> outputs);

// The outputs of a model for these inputs. A pipeline is taken apart, so that its steps fuse with their new neighbours.
Wires connect_model(const model::Instance& callee, const Wires& inputs);

}  // namespace lw::pipeline
