// Errors between three conventions: Laneway's statuses, exceptions inside the plugin, and ONNX Runtime's statuses.
#pragma once

#include <laneway/laneway.h>
#include <onnxruntime_cxx_api.h>

#include <memory>
#include <span>

#include "base/error.h"
#include "ort_plugin/names.h"

namespace lw::plugin {

inline void check(laneway_status status) {
  if (status != LANEWAY_OK) throw Error(static_cast<ErrorKind>(status), laneway_last_error());
}

inline void check(const Ort::Status& status) { Ort::ThrowOnError(status); }

inline OrtErrorCode code_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidArgument:
    case ErrorKind::InvalidInput:
    case ErrorKind::WrongContext: return ORT_INVALID_ARGUMENT;
    case ErrorKind::File: return ORT_NO_SUCHFILE;
    case ErrorKind::InvalidModel: return ORT_INVALID_GRAPH;
    case ErrorKind::Unsupported: return ORT_NOT_IMPLEMENTED;
    // Not ORT_EP_FAIL, on which Python moves the whole session to the CPU.
    default: return ORT_FAIL;
  }
}

// Every function that ONNX Runtime calls is inside this.
template <typename Action>
OrtStatus* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const Error& error) {
    return Ort::GetApi().CreateStatus(code_for(error.kind()), error.what());
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::bad_alloc&) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, "out of host memory");
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

template <auto release>
struct Release {
  void operator()(auto* handle) const noexcept { release(handle); }
};

using OwnedTensor = std::unique_ptr<laneway_tensor, Release<laneway_tensor_release>>;

// Borrows the memory of one of ONNX Runtime's tensors.
inline OwnedTensor borrow(const void* data, laneway_dtype dtype, std::span<const int64_t> shape) {
  laneway_tensor* tensor = nullptr;
  check(laneway_tensor_wrap(const_cast<void*>(data), dtype, shape.data(), shape.size(), &tensor));
  return OwnedTensor(tensor);
}

}  // namespace lw::plugin
