#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "ort/library.h"

namespace lw::ort {

// A model that ORT has loaded. Tensors are in the order of its signature.
class Session {
 public:
  // `options` serve this session alone.
  Session(const Library& library, const onnx::Model& model, OrtSessionOptions* options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // An input that is null is an optional without a value. ORT allocates the outputs that are null.
  void run(std::span<const Owned<OrtValue>> inputs, std::span<Owned<OrtValue>> outputs) const;
  void run(std::span<OrtValue* const> inputs, std::span<Owned<OrtValue>> outputs) const;

  // One null value for each output.
  std::vector<Owned<OrtValue>> empty_outputs() const;

  OrtSession* get() const { return session_.get(); }
  const Signature& signature() const { return signature_; }

 private:
  const Library& library_;
  std::string name_;
  Signature signature_;
  std::vector<const char*> input_names_;  // these two point into signature_
  std::vector<const char*> output_names_;
  Owned<OrtSession> session_;
};

// A session on the library's thread pool, with what `make_options` gives.
std::unique_ptr<Session> open_session(const Library& library, const onnx::Model& model,
                                      const std::function<Owned<OrtSessionOptions>()>& make_options);

}  // namespace lw::ort
