#pragma once

#include <map>
#include <optional>
#include <string>

#include "ort_plugin/boundary.h"

namespace lw::plugin {

struct ProviderOptions {
  std::optional<std::string> device;
  std::optional<uint64_t> memory_budget;
  void* stream = nullptr;
  std::map<std::string, std::string> model;  // for laneway_model_load_bytes, which checks the values
};

// ONNX Runtime keeps a provider's options among the session's entries. Throws InvalidArgument, naming the nearest.
ProviderOptions read_options(const OrtSessionOptions* session, std::string_view provider);

// A cudaStream_t, which options give as a decimal number.
void* parse_stream(std::string_view address);

}  // namespace lw::plugin
