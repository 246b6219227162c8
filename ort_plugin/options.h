#pragma once

#include <map>
#include <optional>
#include <string>

#include "ort_plugin/boundary.h"

namespace lw::plugin {

struct ProviderOptions {
  std::optional<std::string> device;
  void* stream = nullptr;

  // Laneway checks their values.
  std::map<std::string, std::string> runtime;
  std::map<std::string, std::string> model;
};

// They point into `options`.
std::vector<laneway_option> views_of(const std::map<std::string, std::string>& options);

// ONNX Runtime keeps a provider's options among the session's entries. Throws InvalidArgument, naming the nearest.
ProviderOptions read_options(const OrtSessionOptions* session, std::string_view provider);

// A cudaStream_t, which options give as a decimal number.
void* parse_stream(std::string_view address);

}  // namespace lw::plugin
