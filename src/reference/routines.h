// Sort, scatter and suppression as plain loops.
#pragma once

#include "plan/interpreter.h"

namespace lw::reference {

void run_routine(const plan::Plan& plan, const plan::Routine& routine, const plan::Frame& frame);

}  // namespace lw::reference
