#pragma once

#include <laneway/generate.h>

#include "operands.h"

namespace lw::python {

using GeneratorHandle = std::unique_ptr<laneway_generator, Releaser<laneway_generator_release, true>>;

struct Generator {
  GeneratorHandle handle;
  bool needs_gpu = true;
  nb::object encoder;  // a Model, or None
};

void bind_generation(nb::module_& module);

}  // namespace lw::python
