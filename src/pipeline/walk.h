// Takes one request through a pipeline's stages. It holds no lane between them.
#pragma once

#include "pipeline/allowance.h"
#include "pipeline/program.h"

namespace lw::pipeline {

// Fills in the request's outputs.
void walk(const Program& program, Allowance::Visit& visit, Request& request, bool caller_waits);

}  // namespace lw::pipeline
