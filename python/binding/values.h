// Strings, sequences, maps and optionals, as ONNX Runtime's Python module has them.
#pragma once

#include "buffer.h"

namespace lw::python {

// An array, with objects for strings; a list; a dict; or None.
nb::object into_object(TensorHandle tensor);

void bind_values(nb::module_& module);

}  // namespace lw::python
