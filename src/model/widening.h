// Keeps an overflow of float16, or a tensor that vanishes in it, from passing as a result.
#pragma once

#include "device/planned_executable.h"

namespace lw::model {

// Runs `executable` as it is if none of its values can overflow. Otherwise, when one does, the buffer that held it
// becomes float32 for good and the batch runs again. A request on a caller's stream cannot run again: its float
// outputs are NaN, its ticket throws, and the requests after it are widened.
std::shared_ptr<const Executable> widen_on_overflow(std::shared_ptr<const PlannedExecutable> executable);

}  // namespace lw::model
