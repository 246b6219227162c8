#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/os.h"
#include "base/tensor.h"

namespace lw::ort {

using Api = ::OrtApi;

// One of ORT's objects, with the function that releases it.
template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// A build of ONNX Runtime with its one environment and thread pool, which stay for the life of the process: ORT does
// not survive releasing them among the destructors of statics. Safe from any thread.
class Library {
 public:
  // LANEWAY_ORT_LIBRARY, else a wheel, else what the system's loader finds. Throws DeviceUnavailable.
  static const Library& find();
  static const Library& open(const std::string& path);
  static const Library& open_or_find(const std::string& path) { return path.empty() ? find() : open(path); }

  // The table may be shorter than the header's: a function that came after release 1.5 needs require() first.
  const Api& api() const { return *api_; }
  const std::string& version() const { return version_; }
  const std::string& name() const { return name_; }
  const OrtEnv* env() const { return env_; }

  // For tests that watch the calls. The table must stay, and no other thread may use the library meanwhile.
  void replace_api(const Api& api) const { api_ = &api; }

  // Throws `kind`, naming `user`, if the library is older than the release 1.`minor`.
  void require(uint32_t minor, std::string_view user, ErrorKind kind = ErrorKind::DeviceUnavailable) const;

  // For running the CUDA provider on a given stream, with bound tensors. Throws Unsupported.
  void require_cuda_functions() const;

  // Those that it was built with, such as "CPUExecutionProvider".
  std::vector<std::string> providers() const;

  // Releases `status` and throws its error, of `kind` unless ORT's code or words point to another.
  void check(OrtStatus* status, ErrorKind kind = ErrorKind::Device, std::string_view subject = {}) const;

  // Calls one of ORT's functions whose last parameter is the new object.
  template <typename T, typename Create, typename... Args>
  Owned<T> create(Create create_function, void (*release)(T*), Args... args) const {
    T* object = nullptr;
    check(create_function(args..., &object));
    return {object, release};
  }

  Owned<OrtSessionOptions> session_options() const;

  // `name` is "Cpu" or "Cuda".
  Owned<OrtMemoryInfo> memory_info(const char* name, int ordinal) const;

  // Borrows a plain tensor's memory, which is the host's unless `memory` says otherwise.
  Owned<OrtValue> wrap(const Tensor& tensor, const OrtMemoryInfo* memory = nullptr) const;

  // A plain tensor that owns the value, without a copy.
  Tensor adopt(Owned<OrtValue> value) const;

  // ORT's number for a tensor's element type, and its shape.
  std::pair<int, Shape> layout_of(const OrtValue* value) const;

 private:
  Library(const SharedLibrary& library, const OrtApiBase& base);
  static const Library& instance_for(const SharedLibrary& library);

  std::string name_;
  std::string version_;
  mutable const Api* api_ = nullptr;
  OrtEnv* env_ = nullptr;
  OrtMemoryInfo* host_memory_ = nullptr;
};

// The start of what GetExecutionProviderApi gives for "DML". ORT's header for it needs those of DirectML's SDK.
struct DmlApi {
  OrtStatus* (*SessionOptionsAppendExecutionProvider_DML)(OrtSessionOptions*, int device_id);
};

// ORT's message as one line, without the C++ source locations and conditions in it.
std::string tidy_message(std::string_view message);

}  // namespace lw::ort
