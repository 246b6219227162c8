#pragma once

#include "device/device.h"

namespace lw::reference {

// Runs the rounds one after another, and moves tensors between them as a GPU does. Like a GPU, it pauses now
// and then in a loop that the host follows.
RoundsRun run_rounds(const Request& request, const Rounds& rounds, const std::function<void(Request&)>& run_once);

}  // namespace lw::reference
