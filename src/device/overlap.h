// Outputs that lie over the inputs of their own request.
#pragma once

#include "device/device.h"

namespace lw {

bool overlap(const Tensor& first, const Tensor& second);

// Whether writing the request's outputs would change this input.
bool is_overwritten(const Tensor& input, const Request& request);

// Gives the request a copy of each such input. A run may read its inputs after it has written an output: in a later
// segment, in the second half of its rows, or when it repeats a batch that failed.
Request with_inputs_apart(Request request, Device& device);

}  // namespace lw
