// Tensors, to and from NumPy, and to DLPack's consumers.
#pragma once

#include <nanobind/ndarray.h>

#include <map>

#include "streams.h"

namespace lw::python {

// A tensor, whatever keeps its memory alive, and the work on streams that uses it.
struct Buffer {
  Buffer(nb::object keeper, TensorHandle handle, int holder = kHost)
      : owner(std::move(keeper)), tensor(std::move(handle)), gpu(holder) {}
  Buffer(Buffer&&) noexcept = default;
  Buffer(const Buffer&) = delete;
  ~Buffer();

  void add_users_to(Prerequisites& work) const;

  nb::object owner;
  TensorHandle tensor;
  int gpu;
  std::shared_ptr<Enqueued> writer;
  std::map<uintptr_t, nb::object> readers;  // the streams that DLPack's consumers named, and what keeps each alive
};

laneway_dtype dtype_from(nb::dlpack::dtype given, const std::string& what);
TensorHandle wrap(void* data, laneway_dtype dtype, const int64_t* shape, size_t rank);

bool is_array(nb::handle object);

// Borrows a NumPy array that is contiguous, aligned and of a type that Laneway has. Null for any other object.
TensorHandle borrow_array(nb::handle object, bool must_be_writable);

// The array owns the tensor.
nb::object into_array(TensorHandle tensor);

void bind_buffers(nb::module_& module);

}  // namespace lw::python
