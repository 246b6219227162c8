// Describing a pipeline, and calling Python from one.
#pragma once

#include "boundary.h"

namespace lw::python {

// `outputs` is a dict from names to wires.
ModelHandle create_pipeline(const laneway_runtime* runtime, const nb::dict& outputs);

void bind_wires(nb::module_& module);

}  // namespace lw::python
