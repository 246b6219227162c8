#pragma once

#include "operands.h"

namespace lw::python {

void bind_sessions(nb::module_& module);

}  // namespace lw::python
