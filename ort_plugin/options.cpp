#include "ort_plugin/options.h"

#include <algorithm>

#include "base/decimal.h"

namespace lw::plugin {

ProviderOptions read_options(const OrtSessionOptions* session, std::string_view provider) {
  std::vector<std::string> known{"device",   "memory_budget", "memory_share",  "precision",
                                 "priority", "max_batch",     "deterministic", "seed"};
  if (provider == kDeviceProvider) known.emplace_back("user_compute_stream");
  std::string prefix = text("ep.{}.", provider);
  std::ranges::transform(prefix, prefix.begin(), [](unsigned char letter) { return std::tolower(letter); });

  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  // A session without a share must not be held to the others'.
  ProviderOptions options{.runtime = {{"memory_share", "0"}}};
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(prefix)) continue;
    const std::string name = key.substr(prefix.size());
    if (std::ranges::count(known, name) == 0) {
      fail(ErrorKind::InvalidArgument, "unknown option {} of {}; did you mean {}?", quote(name), provider,
           quote(nearest(name, known)));
    }
    if (name == "device") {
      options.device = value;
    } else if (name.starts_with("memory_")) {
      options.runtime[name] = value;
    } else if (name == "user_compute_stream") {
      options.stream = parse_stream(value);
    } else {
      options.model[name] = value;
    }
  }
  return options;
}

std::vector<laneway_option> views_of(const std::map<std::string, std::string>& options) {
  std::vector<laneway_option> views;
  views.reserve(options.size());
  for (const auto& [name, value] : options) views.push_back({name.c_str(), value.c_str()});
  return views;
}

void* parse_stream(std::string_view address) {
  if (const auto number = parse_integer<uint64_t>(trim_spaces(address))) return reinterpret_cast<void*>(*number);
  fail(ErrorKind::InvalidArgument, R"(option "user_compute_stream": expected a stream's address in decimal, got {})",
       quote(address));
}

}  // namespace lw::plugin
