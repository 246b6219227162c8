// Tensors, to and from NumPy and DLPack.
#pragma once

#include "boundary.h"

namespace lw::python {

// A tensor, and whatever keeps its memory alive.
struct Buffer {
  nb::object owner;
  TensorHandle tensor;
};

// Borrows a NumPy array that is contiguous, aligned and of a type that Laneway has. Null for any other object.
TensorHandle borrow_array(nb::handle object, bool must_be_writable);

// The array owns the tensor.
nb::object into_array(TensorHandle tensor);

void bind_buffers(nb::module_& module);

}  // namespace lw::python
