// What crosses the C API: handles, arguments that cannot be trusted, and errors.
#pragma once

#include <laneway/laneway.h>

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "cuda/stream_mark.h"
#include "onnx/metadata.h"
#include "runtime/group.h"

struct laneway_runtime {
  std::shared_ptr<const lw::RuntimeGroup> runtime;
  bool is_shared = false;
};

struct laneway_tensor {
  const lw::Tensor& with_address() const { return lw::state::with_address(tensor); }

  lw::Tensor tensor;
};

struct laneway_model {
  laneway_model(const laneway_runtime& owner, const lw::onnx::Model& file, const lw::ModelOptions& options);
  laneway_model(std::shared_ptr<const lw::RuntimeGroup> shared_runtime, lw::ModelGroup loaded);

  // A shared runtime, whose budget can shrink only once the weights have gone.
  std::shared_ptr<const lw::RuntimeGroup> shared_runtime;

  lw::onnx::Metadata file_metadata;
  // These point into that.
  std::vector<laneway_option> properties;
  laneway_metadata metadata{};

  lw::ModelGroup model;
  // These point into the model's signature.
  std::vector<std::vector<const char*>> dim_names;
  std::list<laneway_tensor_info> elements;
  std::vector<laneway_tensor_info> inputs;
  std::vector<laneway_tensor_info> outputs;

 private:
  void describe_all();
  laneway_tensor_info describe(const lw::TensorInfo& info);
};

struct laneway_future {
  std::unique_ptr<lw::Future> future;
};

struct laneway_ticket {
  lw::Enqueued request;
  const lw::cuda::StreamMark* mark = nullptr;  // its ticket, where that is one
};

namespace lw::c_boundary {

// Inside a catch block: keeps the exception's message for this thread and gives its status.
laneway_status record_current_exception() noexcept;
const char* last_error() noexcept;

template <typename Action>
laneway_status guarded(const Action& action) noexcept {
  try {
    action();
    return LANEWAY_OK;
  } catch (...) {
    return record_current_exception();
  }
}

// The functions from here on throw InvalidArgument.

template <typename T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::InvalidArgument, "{} is null", name);
  return pointer;
}

template <typename T>
std::span<T> read_array(T* items, size_t count, const char* name) {
  return {count == 0 ? items : not_null(items, name), count};
}

DType read_any_dtype(laneway_dtype dtype);
DType read_dtype(laneway_dtype dtype);  // of memory that a caller fills in
Memory read_memory(laneway_memory memory);
Shape read_shape(const int64_t* shape, size_t rank);
std::vector<Option> read_options(const laneway_option* options, size_t count);
std::vector<NamedShape> read_shapes(const laneway_named_shape* shapes, size_t count);
void check_struct_size(const char* name, size_t given, size_t expected);
NamedRequest read_request(const laneway_request* given, bool needs_addresses = true);

// Makes the result only if there is a place for it, and stores it only if making it succeeds.
template <typename Result, typename Make>
laneway_status create(Result* result, const char* name, const Make& make) noexcept {
  return guarded([&] {
    not_null(result, name);
    *result = make();
  });
}

// A handle for each of a request's outputs, so that handing them out cannot fail.
class Results {
 public:
  explicit Results(size_t count);

  // An output that is left empty gives null. `results` may be null.
  void hand_out(std::vector<std::optional<Tensor>> tensors, laneway_tensor** results) && noexcept;

 private:
  std::vector<std::unique_ptr<laneway_tensor>> handles_;
};

}  // namespace lw::c_boundary
