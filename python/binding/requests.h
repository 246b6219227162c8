#pragma once

#include <functional>

#include "operands.h"

namespace lw::python {

// Calls `attempt`, without the GIL, until it gives another status than LANEWAY_OUT_OF_MEMORY or no stream is about to
// give memory back.
template <typename Attempt>
laneway_status with_room(const Attempt& attempt, bool may_repeat = true) {
  while (true) {
    const laneway_status status = without_gil(attempt);
    if (status != LANEWAY_OUT_OF_MEMORY || !may_repeat || !wait_for_release()) return status;
  }
}

// `attempt` gets room for a result for each of the model's outputs.
nb::dict run_and_wait(const Model& model, const Operands& operands, const Interruption& interruption,
                      const std::function<laneway_status(laneway_tensor**)>& attempt);

// All that runs a model.
void bind_requests(nb::module_& module, nb::class_<Model>& model);

}  // namespace lw::python
