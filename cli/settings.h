// The options that run and bench pass on to the runtime and to the model.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace laneway {
struct RuntimeOptions;
struct ModelOptions;
}  // namespace laneway

namespace lw::cli {

// As written on the command line. What is empty or 0 leaves the default.
struct Settings {
  std::string device = "auto";
  std::string memory_budget;
  std::string ort_library;
  std::vector<std::string> provider_options;  // KEY=VALUE
  std::string precision = "default";
  std::string priority = "normal";
  int max_batch = 0;
  bool deterministic = false;
  bool no_fallback = false;

  // Throws for a size or a provider's option that is malformed.
  laneway::RuntimeOptions for_runtime() const;
  laneway::ModelOptions for_model() const;

  static auto fields(auto& self) {
    return std::tie(self.device, self.memory_budget, self.ort_library, self.provider_options, self.precision,
                    self.priority, self.max_batch, self.deterministic, self.no_fallback);
  }
};

// In bytes, above 0. `option` names it in the error.
uint64_t parse_budget(const std::string& size, const char* option);

// The loader would look for a bare file name in its own folders only.
std::string library_path(const std::string& name);

}  // namespace lw::cli
