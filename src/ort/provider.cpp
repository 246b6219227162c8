#include "ort/provider.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <optional>

#include "base/loaded_library.h"
#include "base/paths.h"
#include "base/platform.h"

namespace lw::ort {
namespace {

// What all the spellings of a provider's name have in common.
std::string stem_of(std::string_view name) {
  std::string stem(name);
  for (char& letter : stem) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  constexpr std::string_view kSuffix = "executionprovider";
  if (stem.ends_with(kSuffix)) stem.resize(stem.size() - kSuffix.size());
  return stem == "directml" ? "dml" : stem;
}

// Before 1.22, ORT's generic call knows a provider only by a spelling of its own. Since then it takes full names too.
std::string short_name(std::string_view full_name) {
  constexpr std::array kSpellings{"AZURE", "CoreML", "CPU",      "CUDA",    "DML",    "JS",    "MIGraphX", "OpenVINO",
                                  "QNN",   "SNPE",   "TensorRT", "VitisAI", "WebGPU", "WEBNN", "XNNPACK"};
  const auto* const known = std::ranges::find(kSpellings, stem_of(full_name), stem_of);
  return std::string(known != kSpellings.end() ? *known : full_name);
}

std::string find_provider(const Library& library, std::string_view name) {
  const std::vector<std::string> providers = library.providers();
  const auto found = std::ranges::find(providers, stem_of(name), stem_of);
  if (found != providers.end()) return short_name(*found);
  fail(ErrorKind::DeviceUnavailable,
       "ONNX Runtime {} from {} has no provider {}; it has {}. Name a build that has it in ort_library or "
       "LANEWAY_ORT_LIBRARY",
       printable(library.version()), printable(library.name()), quote(name), join(providers, ", ", printable));
}

// A provider in a library of its own reaches ORT through a bridge, and would crash on that of another build.
void check_bridge(const Library& library, const std::string& provider) {
  constexpr std::array kBridged{"CUDA", "MIGraphX", "OpenVINO", "TensorRT", "VitisAI"};
  if (std::ranges::count(kBridged, provider) == 0) return;
  const std::string file = kOnWindows ? "onnxruntime_providers_shared.dll" : "libonnxruntime_providers_shared.so";
  std::error_code absent;
  const std::filesystem::path own = real_path(find_loaded_library(library.name()).parent_path() / file, absent);
  const std::filesystem::path loaded = real_path(find_loaded_library(file), absent);
  if (own.empty() || loaded.empty() || own == loaded) return;
  fail(ErrorKind::DeviceUnavailable,
       "{} cannot use its {} provider, since this process has loaded {} from another build of ONNX Runtime; use that "
       "build, or do not import it",
       printable(library.name()), provider, printable(loaded.string()));
}

// Two builds of ORT may share the libraries below a provider, so there is one for each name, whatever the build.
std::mutex& turns_of(const std::string& provider) {
  static std::mutex mutex;  // guards `turns`, which outlives the models that statics hold
  static auto* const turns = new std::map<std::string, std::mutex>;
  const std::scoped_lock lock(mutex);
  return (*turns)[provider];
}

std::optional<std::string> value_of(const ProviderOptions& options, std::string_view key) {
  const auto found = std::ranges::find(options, key, &ProviderOptions::value_type::first);
  return found != options.end() ? std::optional(found->second) : std::nullopt;
}

// Options as ORT takes them. They point into the list that they are made from.
struct OptionArrays {
  explicit OptionArrays(const ProviderOptions& options) {
    for (const auto& [key, value] : options) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  std::vector<const char*> keys;
  std::vector<const char*> values;
};

// ORT replays a captured graph on the addresses of its first run, whatever tensors it is given.
void refuse_graphs(const ProviderOptions& options, std::string_view key) {
  const std::string value = value_of(options, key).value_or("0");
  if (value == "0" || value == "false" || value == "False") return;
  fail(ErrorKind::InvalidArgument,
       "provider option {} cannot be used: it needs the same device tensors in every run. The cuda device has graphs",
       key);
}

// For the providers whose options are an object of their own.
template <typename Options, typename Create, typename Update, typename Append>
void attach_with_object(const Library& library, OrtSessionOptions* session, const ProviderOptions& options,
                        Create create, Update update, Append append, void (*release)(Options*)) {
  Options* made = nullptr;
  library.check(create(&made), ErrorKind::DeviceUnavailable);
  const Owned<Options> object(made, release);
  const OptionArrays arrays(options);
  // Also without options: of these calls, only this one names a library that the provider misses.
  library.check(update(made, arrays.keys.data(), arrays.values.data(), options.size()), ErrorKind::InvalidArgument);
  library.check(append(session, made), ErrorKind::DeviceUnavailable);
}

void attach_cuda(const Library& library, OrtSessionOptions* session, const ProviderOptions& options) {
  refuse_graphs(options, "enable_cuda_graph");
  library.require(11, "its CUDA provider");
  const Api& api = library.api();
  attach_with_object(library, session, options, api.CreateCUDAProviderOptions, api.UpdateCUDAProviderOptions,
                     api.SessionOptionsAppendExecutionProvider_CUDA_V2, api.ReleaseCUDAProviderOptions);
}

void attach_tensorrt(const Library& library, OrtSessionOptions* session, const ProviderOptions& options) {
  refuse_graphs(options, "trt_cuda_graph_enable");
  library.require(11, "its TensorRT provider");
  const Api& api = library.api();
  attach_with_object(library, session, options, api.CreateTensorRTProviderOptions, api.UpdateTensorRTProviderOptions,
                     api.SessionOptionsAppendExecutionProvider_TensorRT_V2, api.ReleaseTensorRTProviderOptions);
  // The nodes that TensorRT declines would otherwise go to the CPU.
  attach_cuda(library, session, {{"device_id", value_of(options, "device_id").value_or("0")}});
}

int directml_adapter(const ProviderOptions& options) {
  int adapter = 0;
  for (const auto& [key, value] : options) {
    if (key != "device_id") {
      fail(ErrorKind::InvalidArgument, "unknown provider option {}; DirectML takes only device_id", quote(key));
    }
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, adapter);
    if (error != std::errc() || stop != end || adapter < 0) {
      fail(ErrorKind::InvalidArgument, "provider option device_id: expected an adapter's number, from 0 up, got {}",
           quote(value));
    }
  }
  return adapter;
}

void attach_directml(const Library& library, OrtSessionOptions* session, const ProviderOptions& options) {
  const int adapter = directml_adapter(options);
  library.require(10, "its DirectML provider");
  const Api& api = library.api();
  // DirectML supports neither memory patterns nor parallel execution.
  library.check(api.DisableMemPattern(session));
  library.check(api.SetSessionExecutionMode(session, ORT_SEQUENTIAL));
  const void* table = nullptr;
  library.check(api.GetExecutionProviderApi("DML", 10, &table), ErrorKind::DeviceUnavailable);
  library.check(static_cast<const DmlApi*>(table)->SessionOptionsAppendExecutionProvider_DML(session, adapter),
                ErrorKind::DeviceUnavailable, text("DirectML adapter {}", adapter));
}

void attach_by_name(const Library& library, OrtSessionOptions* session, const std::string& name,
                    const ProviderOptions& options) {
  library.require(12, text("its {} provider", name));
  const OptionArrays arrays(options);
  library.check(library.api().SessionOptionsAppendExecutionProvider(session, name.c_str(), arrays.keys.data(),
                                                                    arrays.values.data(), options.size()),
                ErrorKind::DeviceUnavailable);
}

}  // namespace

Provider::Provider(const Library& library, std::string_view name, ProviderOptions options)
    : library_(library), name_(name.empty() ? "CPU" : find_provider(library, name)), options_(std::move(options)) {
  if (name_ == "CPU") kind_ = Kind::Cpu;
  if (name_ == "CUDA") kind_ = Kind::Cuda;
  if (name_ == "TensorRT") kind_ = Kind::TensorRt;
  if (name_ == "DML") kind_ = Kind::DirectMl;
  check_bridge(library, name_);
  // TensorRT's sessions use the CUDA provider too.
  if (!is_cpu()) turns_ = &turns_of(kind_ == Kind::TensorRt ? "CUDA" : name_);

  // A bad option or a missing driver shows now, rather than with the first model.
  const auto turn = take_turn();
  session_options(Precision::Default);
}

std::string Provider::device_name() const { return is_cpu() ? "cpu" : "ort:" + name_; }

std::unique_lock<std::mutex> Provider::take_turn() const {
  return turns_ != nullptr ? std::unique_lock(*turns_) : std::unique_lock<std::mutex>();
}

Owned<OrtSessionOptions> Provider::session_options(Precision precision) const {
  const bool can_keep_fp32 = kind_ == Kind::Cpu || kind_ == Kind::Cuda;
  if (precision != Precision::Default && (precision != Precision::Fp32 || !can_keep_fp32)) {
    const char* half = precision == Precision::Fp16 ? "fp16" : "bf16";
    fail(ErrorKind::Unsupported,
         "the {} device cannot use precision {}: ONNX Runtime's {} provider {}; leave the precision out, or use the "
         "cuda or the reference device",
         device_name(), precision == Precision::Fp32 ? "fp32" : half, name_,
         can_keep_fp32 ? "runs a model in its own types" : "takes it from the model and from its own options");
  }
  Owned<OrtSessionOptions> session = library_.session_options();
  attach(session.get(), precision);
  return session;
}

void Provider::attach(OrtSessionOptions* session, Precision precision) const {
  ProviderOptions options = options_;
  switch (kind_) {
    case Kind::Cpu:
      if (options.empty()) return;
      fail(ErrorKind::InvalidArgument, "unknown provider option {}; the cpu device takes none",
           quote(options[0].first));
    case Kind::Cuda:
      if (precision == Precision::Fp32) {
        std::erase_if(options, [](const auto& option) { return option.first == "use_tf32"; });
        options.emplace_back("use_tf32", "0");
      }
      return attach_cuda(library_, session, options);
    case Kind::TensorRt: return attach_tensorrt(library_, session, options);
    case Kind::DirectMl: return attach_directml(library_, session, options);
    case Kind::Generic: return attach_by_name(library_, session, name_, options);
  }
}

}  // namespace lw::ort
