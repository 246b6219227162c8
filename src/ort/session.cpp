#include "ort/session.h"

#include <algorithm>
#include <shared_mutex>

#include "base/fork.h"
#include "base/writer_first_mutex.h"
#include "onnx/detach.h"
#include "onnx/read/storage.h"

namespace lw::ort {
namespace {

// A fork waits for the calls that hold this, since its child would find their locks inside ORT taken for ever.
std::shared_lock<WriterFirstMutex> hold_off_forks() {
  struct Gate {
    std::mutex forking;
    WriterFirstMutex calls;
  };
  static Gate* const gate = new Gate;  // it outlives the models that statics hold
  static std::once_flag registered;
  std::call_once(registered, [] {
    const auto close = [] {
      gate->forking.lock();
      gate->calls.lock();
    };
    const auto open = [] {
      gate->calls.unlock();
      gate->forking.unlock();
    };
    around_fork(close, open, [] { std::construct_at(gate); });
  });
  return std::shared_lock(gate->calls);
}

std::vector<const char*> names_of(const std::vector<TensorInfo>& tensors) {
  std::vector<const char*> names;
  names.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name.c_str());
  return names;
}

std::vector<OrtValue*> pointers_to(std::span<const Owned<OrtValue>> values) {
  std::vector<OrtValue*> pointers;
  pointers.reserve(values.size());
  for (const auto& value : values) pointers.push_back(value.get());
  return pointers;
}

Owned<OrtSession> load_bytes(const Library& library, const std::string& name, std::string_view bytes,
                             const OrtSessionOptions* options) {
  if (bytes.size() > INT32_MAX) {
    fail(ErrorKind::Unsupported,
         "{} has {}, and ONNX Runtime reads no more than 2 GiB; save its weights as external data", name,
         format_bytes(bytes.size()));
  }
  const auto no_fork = hold_off_forks();
  OrtSession* session = nullptr;
  library.check(library.api().CreateSessionFromArray(library.env(), bytes.data(), bytes.size(), options, &session),
                ErrorKind::InvalidModel, name);
  return {session, library.api().ReleaseSession};
}

// ORT gets the bytes that have been read, and no path, so that nothing depends on the files any more.
Owned<OrtSession> load(const Library& library, const onnx::Model& model, OrtSessionOptions* options) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.bytes.data()), model.bytes.size());
  if (!model.document || !model.document->storage->has_external_data())
    return load_bytes(library, model.name, bytes, options);

  const onnx::DetachedModel detached = onnx::detach(bytes, *model.document);
  library.require(12, "a model with external data", ErrorKind::Unsupported);
  const Api& api = library.api();
  const Owned<OrtMemoryInfo> host = library.memory_info("Cpu", 0);
  std::vector<const char*> names;
  std::vector<Owned<OrtValue>> values;
  for (const auto& [name, element_type, shape, data] : detached.weights) {
    names.push_back(name.c_str());
    values.push_back(library.create(api.CreateTensorWithDataAsOrtValue, api.ReleaseValue, host.get(),
                                    const_cast<std::byte*>(data.data()), data.size(), shape.data(), shape.size(),
                                    static_cast<ONNXTensorElementDataType>(element_type)));
  }
  // The session copies them.
  library.check(api.AddExternalInitializers(options, names.data(), pointers_to(values).data(), names.size()),
                ErrorKind::InvalidModel, model.name);
  return load_bytes(library, model.name, detached.bytes, options);
}

}  // namespace

Session::Session(const Library& library, const onnx::Model& model, OrtSessionOptions* options)
    : library_(library),
      name_(model.name),
      signature_(model.signature),
      input_names_(names_of(signature_.inputs)),
      output_names_(names_of(signature_.outputs)),
      session_(load(library, model, options)) {
  std::ranges::copy(names_of(signature_.initializers), std::back_inserter(input_names_));
}

void Session::run(std::span<const Owned<OrtValue>> inputs, std::span<Owned<OrtValue>> outputs) const {
  run(pointers_to(inputs), outputs);
}

void Session::run(std::span<OrtValue* const> inputs, std::span<Owned<OrtValue>> outputs) const {
  ensure(inputs.size() <= input_names_.size() && outputs.size() == output_names_.size(), "tensors fit the signature");
  std::vector<OrtValue*> results = pointers_to(outputs);
  const char* const* names = input_names_.data();
  std::vector<const char*> present_names;
  std::vector<OrtValue*> present;
  if (std::ranges::count(inputs, nullptr) > 0) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) continue;
      present_names.push_back(names[i]);
      present.push_back(inputs[i]);
    }
    names = present_names.data();
    inputs = present;
  }
  const auto no_fork = hold_off_forks();
  OrtStatus* status = library_.api().Run(session_.get(), nullptr, names, inputs.data(), inputs.size(),
                                         output_names_.data(), results.size(), results.data());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) outputs[i].reset(results[i]);
  }
  // A model that has loaded fails on what it is given: an index out of range, or sizes that do not go together.
  library_.check(status, ErrorKind::InvalidInput, name_);
}

std::vector<Owned<OrtValue>> Session::empty_outputs() const {
  std::vector<Owned<OrtValue>> outputs;
  outputs.reserve(output_names_.size());
  for (size_t i = 0; i < output_names_.size(); ++i) outputs.emplace_back(nullptr, library_.api().ReleaseValue);
  return outputs;
}

std::unique_ptr<Session> open_session(const Library& library, const onnx::Model& model,
                                      const std::function<Owned<OrtSessionOptions>()>& make_options) {
  try {
    const Owned<OrtSessionOptions> options = make_options();
    library.check(library.api().DisablePerSessionThreads(options.get()));
    return std::make_unique<Session>(library, model, options.get());
  } catch (const Error& error) {
    // A library has one environment. If the program made it before Laneway did, it may have no thread pool.
    if (std::string_view(error.what()).find("CreateEnvWithGlobalThreadPools") == std::string_view::npos) throw;
    return std::make_unique<Session>(library, model, make_options().get());
  }
}

}  // namespace lw::ort
