#pragma once

#include "boundary.h"

namespace lw::python {

struct Model {
  ModelHandle handle;
  nb::tuple output_names;
  bool needs_gpu = true;
};

// All that runs a model.
void bind_requests(nb::module_& module, nb::class_<Model>& model);

}  // namespace lw::python
