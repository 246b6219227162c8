#include "ort_plugin/exec/takeover.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ort_plugin/report.h"

namespace lw::exec {
namespace {

using namespace plugin;

// A provider's options. The program's pointers to ONNX Runtime's opaque kinds of them point to these.
using Options = std::map<std::string, std::string>;

const OrtApi* ort = nullptr;

// What a program has asked for is kept among its session options' entries, so that clones have it too.
constexpr std::string_view kAsked = "laneway.exec.";
constexpr const char* kGpu = "device_id";
constexpr const char* kHasOwnWeights = "add_initializer";
constexpr const char* kSavesModel = "optimized_model_filepath";

struct Failure {
  OrtStatus* status;
};

void check(OrtStatus* status) {
  if (status != nullptr) throw Failure{status};
}

template <typename Action>
OrtStatus* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const Failure& failure) {
    return failure.status;
  } catch (const std::exception& error) {
    return ort->CreateStatus(ORT_FAIL, error.what());
  }
}

Options pairs_of(const char* const* keys, const char* const* values, size_t count) {
  Options pairs;
  for (size_t i = 0; i < count; ++i) pairs[keys[i]] = values[i];
  return pairs;
}

Options asked_of(const OrtSessionOptions* session) {
  if (session == nullptr) return {};
  OrtKeyValuePairs* entries = nullptr;
  check(ort->GetSessionOptionsConfigEntries(session, &entries));
  const std::unique_ptr<OrtKeyValuePairs, void (*)(OrtKeyValuePairs*)> owned(entries, ort->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort->GetKeyValuePairs(entries, &keys, &values, &count);
  Options asked;
  for (const auto& [key, value] : pairs_of(keys, values, count)) {
    if (key.starts_with(kAsked)) asked[key.substr(kAsked.size())] = value;
  }
  return asked;
}

// Of two providers, the first decides.
void note(OrtSessionOptions* session, const Options& options) {
  const Options known = asked_of(session);
  for (const auto& [key, value] : options) {
    if (!known.contains(key))
      check(ort->AddSessionConfigEntry(session, (std::string(kAsked) + key).c_str(), value.c_str()));
  }
}

void ask(OrtSessionOptions* session, Options options) {
  options.try_emplace(kGpu, "0");
  note(session, options);
}

std::string address_of(const void* pointer) { return std::to_string(reinterpret_cast<uintptr_t>(pointer)); }

// From the structures that came before the opaque ones.
Options options_in(const auto& given) {
  Options options{{kGpu, std::to_string(given.device_id)}};
  if (given.has_user_compute_stream) options["user_compute_stream"] = address_of(given.user_compute_stream);
  if constexpr (requires { given.trt_fp16_enable; }) options["trt_fp16_enable"] = given.trt_fp16_enable ? "1" : "0";
  return options;
}

Options for_laneway(Options asked, bool has_memory) {
  const auto is_on = [&](const char* key) { return asked[key] == "1" || asked[key] == "true" || asked[key] == "True"; };
  asked.try_emplace("use_tf32", asked.contains(kGpu) ? "1" : "0");
  Options options{{"precision", is_on("trt_fp16_enable") ? "fp16" : is_on("use_tf32") ? "default" : "fp32"}};
  if (const char* precision = std::getenv(kExecPrecision)) options["precision"] = precision;
  if (has_memory && asked.contains("user_compute_stream"))
    options["user_compute_stream"] = asked["user_compute_stream"];
  return options;
}

std::vector<const OrtEpDevice*> devices_of(OrtEnv* env, std::string_view provider) {
  const OrtEpDevice* const* all = nullptr;
  size_t count = 0;
  check(ort->GetEpDevices(env, &all, &count));
  std::vector<const OrtEpDevice*> own;
  std::ranges::copy_if(std::span(all, count), std::back_inserter(own),
                       [&](const OrtEpDevice* device) { return ort->EpDevice_EpName(device) == provider; });
  return own;
}

void append_laneway(OrtEnv* env, OrtSessionOptions* session, const Options& asked) {
  static std::mutex mutex;  // so that an environment registers the plugin once
  const std::lock_guard lock(mutex);
  if (devices_of(env, kHostProvider).empty())
    check(ort->RegisterExecutionProviderLibrary(env, "laneway", std::getenv(kExecPlugin)));

  // A program that asks for CUDA may bind the GPU's memory, and one that asks for the CPU the host's.
  const std::vector<const OrtEpDevice*> gpus = devices_of(env, kDeviceProvider);
  const char* const forced = std::getenv("LANEWAY_DEVICE");
  const bool picks_gpu = forced == nullptr || std::strcmp(forced, "auto") == 0 || std::strcmp(forced, "cuda") == 0;
  const size_t gpu = picks_gpu && asked.contains(kGpu) ? std::strtoul(asked.at(kGpu).c_str(), nullptr, 10) : 0;
  const bool has_memory = asked.contains(kGpu) && gpu < gpus.size() && std::getenv(kExecHostMemory) == nullptr;
  Options options = for_laneway(asked, has_memory);
  if (!has_memory && gpu > 0) options["device"] = "cuda:" + std::to_string(gpu);

  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : options) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  const OrtEpDevice* device = has_memory ? gpus[gpu] : devices_of(env, kHostProvider).at(0);
  check(
      ort->SessionOptionsAppendExecutionProvider_V2(session, env, &device, 1, keys.data(), values.data(), keys.size()));
}

// Null if the session is taken.
const char* why_left(const Options& asked) {
  if (std::getenv(kExecPlugin) == nullptr) return "the program has changed its environment";
  if (!asked.contains(kGpu) && std::getenv(kExecCpu) == nullptr) return "the program asked for the CPU; see --cpu";
  // A plugin would be given the model's own weights.
  if (asked.contains(kHasOwnWeights)) return "the program replaces weights with AddInitializer";
  return nullptr;
}

// `create` is given the options to use. The program's own stay as they are, since it may use them again.
template <typename Create>
OrtStatus* open_session(const OrtEnv* env, const OrtSessionOptions* given, OrtSession** made,
                        const Create& create) noexcept {
  return guarded([&] {
    const Options asked = asked_of(given);
    if (const char* reason = why_left(asked)) {
      report(false, reason);
      return check(create(given));
    }
    OrtSessionOptions* options = nullptr;
    check(given == nullptr ? ort->CreateSessionOptions(&options) : ort->CloneSessionOptions(given, &options));
    const std::unique_ptr<OrtSessionOptions, void (*)(OrtSessionOptions*)> owned(options, ort->ReleaseSessionOptions);
    // ONNX Runtime cannot save a model with a plugin's nodes in it, so a session of its own writes the file.
    if (asked.contains(kSavesModel)) {
      check(create(given));
      ort->ReleaseSession(std::exchange(*made, nullptr));
      check(ort->SetOptimizedModelFilePath(options, ""));
    }
    append_laneway(const_cast<OrtEnv*>(env), options, asked);
    check(create(options));
  });
}

void take_over_sessions(OrtApi& api) {
  using Given = const OrtSessionOptions*;
  api.CreateSession = [](const OrtEnv* env, const char* path, Given given, OrtSession** made) noexcept {
    return open_session(env, given, made, [&](Given options) { return ort->CreateSession(env, path, options, made); });
  };
  api.CreateSessionFromArray = [](const OrtEnv* env, const void* bytes, size_t size, Given given,
                                  OrtSession** made) noexcept {
    return open_session(env, given, made,
                        [&](Given options) { return ort->CreateSessionFromArray(env, bytes, size, options, made); });
  };
  api.CreateSessionWithPrepackedWeightsContainer = [](const OrtEnv* env, const char* path, Given given,
                                                      OrtPrepackedWeightsContainer* packed,
                                                      OrtSession** made) noexcept {
    return open_session(env, given, made, [&](Given options) {
      return ort->CreateSessionWithPrepackedWeightsContainer(env, path, options, packed, made);
    });
  };
  api.CreateSessionFromArrayWithPrepackedWeightsContainer = [](const OrtEnv* env, const void* bytes, size_t size,
                                                               Given given, OrtPrepackedWeightsContainer* packed,
                                                               OrtSession** made) noexcept {
    return open_session(env, given, made, [&](Given options) {
      return ort->CreateSessionFromArrayWithPrepackedWeightsContainer(env, bytes, size, options, packed, made);
    });
  };
  api.AddInitializer = [](OrtSessionOptions* session, const char* name, const OrtValue* value) noexcept {
    return guarded([&] {
      check(ort->AddInitializer(session, name, value));
      note(session, {{kHasOwnWeights, "1"}});
    });
  };
  api.SetOptimizedModelFilePath = [](OrtSessionOptions* session, const char* path) noexcept {
    return guarded([&] {
      check(ort->SetOptimizedModelFilePath(session, path));
      note(session, {{kSavesModel, "1"}});
    });
  };
  api.SynchronizeBoundInputs = [](OrtIoBinding* binding) noexcept {
    const char* const path = std::getenv(kExecPlugin);
    if (void* const plugin = path == nullptr ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD))
      reinterpret_cast<void (*)()>(dlsym(plugin, "laneway_ort_synchronize"))();
    return ort->SynchronizeBoundInputs(binding);
  };
}

// The functions over one of the opaque kinds of options, which a build for the CPU lacks.
template <typename Opaque>
struct OptionFunctions {
  static Options& of(const Opaque* opaque) { return *reinterpret_cast<Options*>(const_cast<Opaque*>(opaque)); }

  static OrtStatus* create(Opaque** made) noexcept {
    return guarded([&] { *made = reinterpret_cast<Opaque*>(std::make_unique<Options>().release()); });
  }

  static void release(Opaque* opaque) noexcept { delete reinterpret_cast<Options*>(opaque); }

  static OrtStatus* update(Opaque* opaque, const char* const* keys, const char* const* values, size_t count) noexcept {
    return guarded([&] {
      for (const auto& [key, value] : pairs_of(keys, values, count)) of(opaque)[key] = value;
    });
  }

  static OrtStatus* set_pointer(Opaque* opaque, const char* key, void* pointer) noexcept {
    return guarded([&] { of(opaque)[key] = address_of(pointer); });
  }

  static OrtStatus* get_pointer(const Opaque* opaque, const char* key, void** pointer) noexcept {
    return guarded([&] {
      const auto found = of(opaque).find(key);
      *pointer = reinterpret_cast<void*>(found == of(opaque).end() ? 0 : std::stoull(found->second));
    });
  }

  static OrtStatus* describe(const Opaque* opaque, OrtAllocator* allocator, char** words) noexcept {
    return guarded([&] {
      std::string line;
      for (const auto& [key, value] : of(opaque)) line += (line.empty() ? "" : ";") + key + "=" + value;
      *words = static_cast<char*>(allocator->Alloc(allocator, line.size() + 1));
      std::memcpy(*words, line.c_str(), line.size() + 1);
    });
  }

  static OrtStatus* append(OrtSessionOptions* session, const Opaque* opaque) noexcept {
    return guarded([&] { ask(session, of(opaque)); });
  }
};

void take_over_providers(OrtApi& api) {
  using Cuda = OptionFunctions<OrtCUDAProviderOptionsV2>;
  api.CreateCUDAProviderOptions = Cuda::create;
  api.ReleaseCUDAProviderOptions = Cuda::release;
  api.UpdateCUDAProviderOptions = Cuda::update;
  api.UpdateCUDAProviderOptionsWithValue = Cuda::set_pointer;
  api.GetCUDAProviderOptionsByName = Cuda::get_pointer;
  api.GetCUDAProviderOptionsAsString = Cuda::describe;
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = Cuda::append;

  using TensorRt = OptionFunctions<OrtTensorRTProviderOptionsV2>;
  api.CreateTensorRTProviderOptions = TensorRt::create;
  api.ReleaseTensorRTProviderOptions = TensorRt::release;
  api.UpdateTensorRTProviderOptions = TensorRt::update;
  api.UpdateTensorRTProviderOptionsWithValue = TensorRt::set_pointer;
  api.GetTensorRTProviderOptionsByName = TensorRt::get_pointer;
  api.GetTensorRTProviderOptionsAsString = TensorRt::describe;
  api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = TensorRt::append;

  const auto append = [](OrtSessionOptions* session, const auto* given) noexcept {
    return guarded([&] { ask(session, options_in(*given)); });
  };
  api.SessionOptionsAppendExecutionProvider_CUDA = append;
  api.SessionOptionsAppendExecutionProvider_TensorRT = append;
  api.SessionOptionsAppendExecutionProvider = [](OrtSessionOptions* session, const char* name, const char* const* keys,
                                                 const char* const* values, size_t count) noexcept {
    const auto is_named = [&](std::string_view start) { return strncasecmp(name, start.begin(), start.size()) == 0; };
    if (name == nullptr || std::ranges::none_of(std::array{"CUDA", "TensorRT", "NvTensorRT"}, is_named))
      return ort->SessionOptionsAppendExecutionProvider(session, name, keys, values, count);
    return guarded([&] { ask(session, pairs_of(keys, values, count)); });
  };
}

// It stays, and so do ONNX Runtime's names in it.
const std::vector<const char*>& list_providers() {
  char** own = nullptr;
  int count = 0;
  check(ort->GetAvailableProviders(&own, &count));
  auto& list = *new std::vector<const char*>{"TensorrtExecutionProvider", "CUDAExecutionProvider"};
  for (const std::string_view name : std::span(own, count)) {
    if (std::ranges::count(list, name) == 0) list.push_back(name.begin());
  }
  return list;
}

void take_over_list(OrtApi& api) {
  api.GetAvailableProviders = [](char*** names, int* count) noexcept {
    return guarded([&] {
      static const std::vector<const char*>& all = list_providers();
      *names = const_cast<char**>(all.data());
      *count = static_cast<int>(all.size());
    });
  };
  api.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
}

}  // namespace

void take_over(OrtApi& api, const OrtApi& real) {
  ort = &real;
  take_over_sessions(api);
  take_over_providers(api);
  take_over_list(api);
}

OrtStatus* ask_for_gpu(OrtSessionOptions* options, int device_id) noexcept {
  return guarded([&] { ask(options, {{kGpu, std::to_string(device_id)}}); });
}

bool is_taken(const OrtSessionOptions* options) noexcept {
  bool taken = false;
  ort->ReleaseStatus(guarded([&] { taken = why_left(asked_of(options)) == nullptr; }));
  return taken;
}

}  // namespace lw::exec
