// Taking other libraries' tensors by DLPack.
#pragma once

#include "buffer.h"

namespace lw::python {

// Adds the work that produces the tensor to `after`. One that is only read is made contiguous if need be. `source` may
// be a bare capsule, whose tensor must be complete.
Buffer borrow_tensor(nb::handle source, bool is_written, const std::string& what, Prerequisites& after);

}  // namespace lw::python
