#include "ort/fake/fake_ort.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <thread>

#include "ort/api.h"

struct OrtStatus {
  std::string message;
};

// Options, as a line of words.
struct Notes {
  std::string line;
  void add(const std::string& word) { line += (line.empty() ? "" : " ") + word; }
};

struct OrtSessionOptions : Notes {};
struct OrtCUDAProviderOptionsV2 : Notes {};
struct OrtTensorRTProviderOptionsV2 : Notes {};

struct OrtTensorTypeAndShapeInfo {
  std::vector<int64_t> shape;
};

struct OrtValue {
  std::vector<int64_t> shape;
  float* data = nullptr;
  std::vector<float> own_data;  // the provider's memory
};

namespace {

using lw::ort::Api;

laneway::test::FakeOrt state;
std::atomic<int> calls_under_way = 0;

// A call into the provider. It lingers, so that a caller without a lock is caught even on one core.
class Call {
 public:
  Call() : overlaps_(calls_under_way++ > 0) {
    if (overlaps_) ++state.overlaps;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { --calls_under_way; }

  OrtStatus* failure() const { return overlaps_ ? new OrtStatus{"two calls overlap"} : nullptr; }

 private:
  bool overlaps_;
};

constexpr auto kSucceed = [](auto...) -> OrtStatus* { return nullptr; };
constexpr auto kIgnore = [](auto*) {};
constexpr auto kDelete = [](auto* object) { delete object; };
constexpr auto kCreate = []<typename T>(T** object) -> OrtStatus* {
  *object = new T;
  return nullptr;
};
constexpr auto kUpdate = [](auto* notes, const char* const* keys, const char* const* values,
                            size_t count) -> OrtStatus* {
  for (size_t i = 0; i < count; ++i) notes->add(std::string(keys[i]) + "=" + values[i]);
  return nullptr;
};

OrtStatus* note(OrtSessionOptions* options, const std::string& word) {
  options->add(word);
  return nullptr;
}

OrtStatus* attach(OrtSessionOptions* options, const std::string& provider, const Notes& notes) {
  const Call call;
  options->add(provider + "(" + notes.line + ")");
  return state.attach_error.empty() ? call.failure() : new OrtStatus{state.attach_error};
}

OrtStatus* create_session(const OrtEnv* /*env*/, const void* /*model*/, size_t /*bytes*/,
                          const OrtSessionOptions* options, OrtSession** session) {
  const Call call;
  if (OrtStatus* failure = call.failure()) return failure;
  state.sessions.push_back(options->line);
  ++state.open_sessions;
  *session = reinterpret_cast<OrtSession*>(&state);
  return nullptr;
}

OrtStatus* run(OrtSession* /*session*/, const OrtRunOptions* /*options*/, const char* const* /*input_names*/,
               const OrtValue* const* inputs, size_t /*input_count*/, const char* const* /*output_names*/,
               size_t output_count, OrtValue** outputs) {
  const Call call;
  if (OrtStatus* failure = call.failure()) return failure;
  if (state.during_run) state.during_run();
  const OrtValue& x = *inputs[0];
  state.rows_run.push_back(x.shape.at(0));
  const int64_t count = std::accumulate(x.shape.begin(), x.shape.end(), int64_t{1}, std::multiplies());
  for (size_t i = 0; i < output_count; ++i) {
    if (outputs[i] == nullptr) {
      outputs[i] = new OrtValue{x.shape, nullptr, std::vector<float>(count)};
      outputs[i]->data = outputs[i]->own_data.data();
    }
    std::transform(x.data, x.data + count, outputs[i]->data, [](float value) { return 2 * value; });
  }
  return nullptr;
}

void add_basics(Api& api) {
  api.GetErrorCode = [](const OrtStatus*) { return 1; };
  api.GetErrorMessage = [](const OrtStatus* status) { return status->message.c_str(); };
  api.ReleaseStatus = kDelete;
  api.CreateThreadingOptions = kSucceed;
  api.ReleaseThreadingOptions = kIgnore;
  api.SetGlobalIntraOpNumThreads = api.SetGlobalInterOpNumThreads = api.SetGlobalSpinControl = kSucceed;
  api.CreateEnvWithGlobalThreadPools = kSucceed;
  api.DisableTelemetryEvents = kSucceed;
  api.CreateMemoryInfo = kSucceed;
  api.CreateSessionOptions = kCreate;
  api.DisablePerSessionThreads = kSucceed;
  api.ReleaseSessionOptions = [](OrtSessionOptions* options) {
    const Call call;
    delete options;
  };
  api.CreateSessionFromArray = create_session;
  api.Run = run;
  api.ReleaseSession = [](OrtSession*) {
    const Call call;
    --state.open_sessions;
  };
}

void add_tensors(Api& api) {
  api.CreateTensorWithDataAsOrtValue = [](auto*, void* data, size_t, const int64_t* shape, size_t rank, int,
                                          OrtValue** value) {
    *value = new OrtValue{{shape, shape + rank}, static_cast<float*>(data), {}};
    return kSucceed();
  };
  api.GetTensorMutableData = [](OrtValue* value, void** data) { return kSucceed(*data = value->data); };
  api.GetTensorTypeAndShape = [](const OrtValue* value, OrtTensorTypeAndShapeInfo** info) {
    return kSucceed(*info = new OrtTensorTypeAndShapeInfo{value->shape});
  };
  api.GetTensorElementType = [](auto*, int* type) { return kSucceed(*type = 1); };
  api.GetDimensionsCount = [](auto* info, size_t* rank) { return kSucceed(*rank = info->shape.size()); };
  api.GetDimensions = [](auto* info, int64_t* shape, size_t) {
    return kSucceed(std::ranges::copy(info->shape, shape));
  };
  api.ReleaseTensorTypeAndShapeInfo = kDelete;
  api.ReleaseValue = [](OrtValue* value) {
    if (!value->own_data.empty()) const Call call;
    delete value;
  };
}

void add_providers(Api& api) {
  api.GetAvailableProviders = [](char*** names, int* count) {
    *count = static_cast<int>(state.providers.size());
    *names = new char*[*count];
    for (int i = 0; i < *count; ++i) (*names)[i] = state.providers[i].data();
    return kSucceed();
  };
  api.ReleaseAvailableProviders = [](char** names, int) {
    delete[] names;
    return kSucceed();
  };
  api.DisableMemPattern = [](auto* options) { return note(options, "no-memory-patterns"); };
  api.SetSessionExecutionMode = [](auto* options, int mode) {
    return note(options, mode == 0 ? "sequential" : "parallel");
  };
  api.GetExecutionProviderApi = [](const char* name, uint32_t, const void** table) {
    static constexpr lw::ort::DmlApi kDml{[](OrtSessionOptions* options, int adapter) {
      return attach(options, "DmlApi", {"adapter=" + std::to_string(adapter)});
    }};
    *table = &kDml;
    return name == std::string("DML") ? nullptr : new OrtStatus{"no such provider"};
  };
  api.CreateCUDAProviderOptions = kCreate;
  api.UpdateCUDAProviderOptions = kUpdate;
  api.ReleaseCUDAProviderOptions = kDelete;
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](auto* options, auto* notes) {
    return attach(options, "CUDA_V2", *notes);
  };
  api.CreateTensorRTProviderOptions = kCreate;
  api.UpdateTensorRTProviderOptions = kUpdate;
  api.ReleaseTensorRTProviderOptions = kDelete;
  api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = [](auto* options, auto* notes) {
    return attach(options, "TensorRT_V2", *notes);
  };
  api.SessionOptionsAppendExecutionProvider = [](auto* options, const char* name, auto keys, auto values,
                                                 size_t count) {
    Notes notes;
    kUpdate(&notes, keys, values, count);
    return attach(options, name, notes);
  };
}

// The table ends where that version's does, so a function from a later one is null.
void* const* get_api(uint32_t version) {
  static std::array<void*, lw::ort::kTableSizes.back()> table{};
  state.newest_api_version = std::max(state.newest_api_version, version);
  Api api;
  add_basics(api);
  add_tensors(api);
  add_providers(api);
#define LW_PLACE(index, name, ...) table[index] = reinterpret_cast<void*>(api.name);
  LW_ORT_FUNCTIONS(LW_PLACE)
#undef LW_PLACE
  std::fill(table.begin() + lw::ort::kTableSizes.at(version), table.end(), nullptr);
  return table.data();
}

}  // namespace

laneway::test::FakeOrt* fake_ort() { return &state; }

extern "C" [[gnu::visibility("default")]] const lw::ort::ApiBase* OrtGetApiBase() {
  static constexpr lw::ort::ApiBase kBase{get_api, [] { return state.release.c_str(); }};
  return &kBase;
}
