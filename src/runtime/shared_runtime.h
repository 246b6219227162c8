// One runtime for each device, for callers that know nothing of each other, such as the sessions of a drop-in.
#pragma once

#include "runtime/group.h"

namespace lw {

// The process's runtime for the options' device. What the options say of memory holds for as long as the result lives.
std::shared_ptr<const RuntimeGroup> share_runtime(const RuntimeOptions& options);

}  // namespace lw
