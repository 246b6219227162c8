#include "cli/settings.h"

#include <laneway/laneway.hpp>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/paths.h"

namespace lw::cli {

laneway::RuntimeOptions Settings::for_runtime() const {
  laneway::RuntimeOptions options{.device = device, .ort_library = path_of(library_path(ort_library))};
  if (!memory_budget.empty()) options.memory_budget = parse_budget(memory_budget, "--memory-budget");
  for (const std::string& argument : provider_options) {
    const size_t equals = argument.find('=');
    if (equals == 0 || equals == std::string::npos) {
      fail(ErrorKind::InvalidArgument, "expected --provider-option KEY=VALUE, got {}", quote(argument));
    }
    const std::string key = argument.substr(0, equals);
    if (!options.provider_options.emplace(key, argument.substr(equals + 1)).second) {
      fail(ErrorKind::InvalidArgument, "--provider-option {} is given twice", printable(key));
    }
  }
  return options;
}

laneway::ModelOptions Settings::for_model() const {
  return {.precision = precision,
          .priority = priority,
          .max_batch = max_batch,
          .deterministic = deterministic,
          .fallback = !no_fallback};
}

uint64_t parse_budget(const std::string& size, const char* option) {
  const uint64_t bytes = parse_byte_size(size, option);
  if (bytes > 0) return bytes;
  fail(ErrorKind::InvalidArgument, "{} is {}; expected a size above 0, such as 512MiB or 2.5GiB", option, quote(size));
}

std::string library_path(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::exists(path_of(name), ignored) ? std::filesystem::absolute(path_of(name)).string() : name;
}

}  // namespace lw::cli
