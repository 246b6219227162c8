#include "ort/fake/fake_ort.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "ort/library.h"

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

// NOLINTBEGIN(bugprone-unhandled-exception-at-new): ONNX Runtime's functions are noexcept, and these only serve tests.
namespace {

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

constexpr auto kSucceed = [](auto...) noexcept -> OrtStatus* { return nullptr; };
constexpr auto kIgnore = [](auto*) {};
constexpr auto kDelete = [](auto* object) { delete object; };
constexpr auto kCreate = []<typename T>(T** object) noexcept -> OrtStatus* {
  *object = new T;
  return nullptr;
};
constexpr auto kUpdate = [](auto* notes, const char* const* keys, const char* const* values,
                            size_t count) noexcept -> OrtStatus* {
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
                          const OrtSessionOptions* options, OrtSession** session) noexcept {
  const Call call;
  if (OrtStatus* failure = call.failure()) return failure;
  state.sessions.push_back(options->line);
  ++state.open_sessions;
  *session = reinterpret_cast<OrtSession*>(&state);
  return nullptr;
}

OrtStatus* run(OrtSession* /*session*/, const OrtRunOptions* /*options*/, const char* const* /*input_names*/,
               const OrtValue* const* inputs, size_t /*input_count*/, const char* const* /*output_names*/,
               size_t output_count, OrtValue** outputs) noexcept {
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
    std::transform(x.data, x.data + count, outputs[i]->data, [](float value) noexcept { return 2 * value; });
  }
  return nullptr;
}

void add_basics(OrtApi& api) {
  api.GetErrorCode = [](const OrtStatus*) noexcept { return ORT_FAIL; };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept { return status->message.c_str(); };
  api.ReleaseStatus = kDelete;
  api.CreateThreadingOptions = kSucceed;
  api.ReleaseThreadingOptions = kIgnore;
  api.SetGlobalIntraOpNumThreads = api.SetGlobalInterOpNumThreads = api.SetGlobalSpinControl = kSucceed;
  api.CreateEnvWithGlobalThreadPools = kSucceed;
  api.DisableTelemetryEvents = kSucceed;
  api.CreateMemoryInfo = kSucceed;
  api.CreateSessionOptions = kCreate;
  api.DisablePerSessionThreads = kSucceed;
  api.ReleaseSessionOptions = [](OrtSessionOptions* options) noexcept {
    const Call call;
    delete options;
  };
  api.CreateSessionFromArray = create_session;
  api.Run = run;
  api.ReleaseSession = [](OrtSession*) noexcept {
    const Call call;
    --state.open_sessions;
  };
}

void add_tensors(OrtApi& api) {
  api.CreateTensorWithDataAsOrtValue = [](auto*, void* data, size_t, const int64_t* shape, size_t rank, auto,
                                          OrtValue** value) noexcept {
    *value = new OrtValue{{shape, shape + rank}, static_cast<float*>(data), {}};
    return kSucceed();
  };
  api.GetTensorMutableData = [](OrtValue* value, void** data) noexcept { return kSucceed(*data = value->data); };
  api.GetTensorTypeAndShape = [](const OrtValue* value, OrtTensorTypeAndShapeInfo** info) noexcept {
    return kSucceed(*info = new OrtTensorTypeAndShapeInfo{value->shape});
  };
  api.GetTensorElementType = [](auto*, auto* type) noexcept {
    return kSucceed(*type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  };
  api.GetDimensionsCount = [](auto* info, size_t* rank) noexcept { return kSucceed(*rank = info->shape.size()); };
  api.GetDimensions = [](auto* info, int64_t* shape, size_t) noexcept {
    return kSucceed(std::ranges::copy(info->shape, shape));
  };
  api.ReleaseTensorTypeAndShapeInfo = kDelete;
  api.ReleaseValue = [](OrtValue* value) noexcept {
    if (!value->own_data.empty()) const Call call;
    delete value;
  };
}

void add_providers(OrtApi& api) {
  api.GetAvailableProviders = [](char*** names, int* count) noexcept {
    *count = static_cast<int>(state.providers.size());
    *names = new char*[*count];
    for (int i = 0; i < *count; ++i) (*names)[i] = state.providers[i].data();
    return kSucceed();
  };
  api.ReleaseAvailableProviders = [](char** names, int) noexcept {
    delete[] names;
    return kSucceed();
  };
  api.DisableMemPattern = [](auto* options) noexcept { return note(options, "no-memory-patterns"); };
  api.SetSessionExecutionMode = [](auto* options, ExecutionMode mode) noexcept {
    return note(options, mode == ORT_SEQUENTIAL ? "sequential" : "parallel");
  };
  api.GetExecutionProviderApi = [](const char* name, uint32_t, const void** table) noexcept {
    static constexpr lw::ort::DmlApi kDml{[](OrtSessionOptions* options, int adapter) noexcept {
      return attach(options, "DmlApi", {"adapter=" + std::to_string(adapter)});
    }};
    *table = &kDml;
    return name == std::string("DML") ? nullptr : new OrtStatus{"no such provider"};
  };
  api.CreateCUDAProviderOptions = kCreate;
  api.UpdateCUDAProviderOptions = kUpdate;
  api.ReleaseCUDAProviderOptions = kDelete;
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](auto* options, auto* notes) noexcept {
    return attach(options, "CUDA_V2", *notes);
  };
  api.CreateTensorRTProviderOptions = kCreate;
  api.UpdateTensorRTProviderOptions = kUpdate;
  api.ReleaseTensorRTProviderOptions = kDelete;
  api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = [](auto* options, auto* notes) noexcept {
    return attach(options, "TensorRT_V2", *notes);
  };
  api.SessionOptionsAppendExecutionProvider = [](auto* options, const char* name, auto keys, auto values,
                                                 size_t count) noexcept {
    Notes notes;
    kUpdate(&notes, keys, values, count);
    return attach(options, name, notes);
  };
}

const OrtApi* get_api(uint32_t /*version*/) noexcept {
  static const OrtApi table = [] {
    OrtApi api{};
    add_basics(api);
    add_tensors(api);
    add_providers(api);
    return api;
  }();
  return &table;
}

}  // namespace
// NOLINTEND(bugprone-unhandled-exception-at-new)

laneway::test::FakeOrt* fake_ort() { return &state; }

extern "C" [[gnu::visibility("default")]] const OrtApiBase* OrtGetApiBase() noexcept {
  static constexpr OrtApiBase kBase{get_api, []() noexcept { return state.release.c_str(); }};
  return &kBase;
}
