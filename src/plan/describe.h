#pragma once

#include <string>

#include "base/precision.h"
#include "onnx/model.h"

namespace lw::plan {

// For people: the kernels that the engine would launch for this model, one a line, the size of its weights, and how
// it is batched. Needs no GPU. Throws as onnx::lower does.
std::string describe(const onnx::Model& model, Precision precision);

struct Plan;
std::string describe(const Plan& plan);

// As `summarise`, with numbers for the free sizes.
struct Step;
std::string summarise_at(const Plan& plan, const Step& step, std::span<const int64_t> sizes);

}  // namespace lw::plan
