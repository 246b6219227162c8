#include "faults/ort_wrapper.h"

#include <algorithm>
#include <atomic>
#include <tuple>
#include <type_traits>
#include <utility>

#include "faults/injection.h"
#include "ort/library.h"

// A template drops the warn_unused_result of ONNX Runtime's functions.
#pragma GCC diagnostic ignored "-Wignored-attributes"

namespace laneway::test {
namespace {

using lw::ort::Api;

std::atomic<int64_t>* ort_objects = nullptr;

void count_ort_objects(int64_t change) { ort_objects->fetch_add(change, std::memory_order_relaxed); }

// Whether a function with this last parameter gives an object that must be released.
template <typename Last>
constexpr bool kGivesObject =
    std::is_same_v<Last, OrtValue**> || std::is_same_v<Last, OrtSession**> ||
    std::is_same_v<Last, OrtSessionOptions**> || std::is_same_v<Last, OrtRunOptions**> ||
    std::is_same_v<Last, OrtTypeInfo**> || std::is_same_v<Last, OrtTensorTypeAndShapeInfo**> ||
    std::is_same_v<Last, OrtMemoryInfo**>;

template <auto member, typename Type = decltype(member)>
struct OrtWrapper;

template <auto member, typename Result, typename... Args, bool kIsNoexcept>
struct OrtWrapper<member, Result (*Api::*)(Args...) noexcept(kIsNoexcept)> {
  static inline Result (*real)(Args...) = nullptr;

  static Result call_spared(Args... args) {
    const Exposure spared(false);
    return real(args...);
  }

  static Result call(Args... args) noexcept {
    if constexpr (std::is_void_v<Result>) {  // only those that release
      count_ort_objects(-((args != nullptr) + ...));
      call_spared(args...);
    } else if constexpr (std::is_same_v<Result, OrtStatus*>) {
      using Last = std::tuple_element_t<sizeof...(Args) - 1, std::tuple<Args...>>;
      OrtStatus* status = call_spared(args...);
      if (status != nullptr || kGivesObject<Last>) count_ort_objects(1);
      return status;
    } else {
      return call_spared(args...);
    }
  }
};

// It makes each output that it is not given.
OrtStatus* counted_run(OrtSession* session, const OrtRunOptions* options, const char* const* input_names,
                       const OrtValue* const* inputs, size_t input_count, const char* const* output_names, size_t count,
                       OrtValue** outputs) noexcept {
  const auto missing = [&] { return std::count(outputs, outputs + count, nullptr); };
  const int64_t before = missing();
  OrtStatus* status = OrtWrapper<&Api::Run>::call_spared(session, options, input_names, inputs, input_count,
                                                         output_names, count, outputs);
  count_ort_objects(before - missing() + (status != nullptr ? 1 : 0));
  return status;
}

template <auto... members>
void wrap_each(Api& api) {
  ((OrtWrapper<members>::real = std::exchange(api.*members, OrtWrapper<members>::call)), ...);
}

// All that src/ort calls for the CPU provider, once the library is open.
void wrap_functions(Api& api) {
  wrap_each<&Api::AddExternalInitializers, &Api::AddInitializer, &Api::AddSessionConfigEntry,
            &Api::CastTypeInfoToMapTypeInfo, &Api::CastTypeInfoToOptionalTypeInfo, &Api::CastTypeInfoToSequenceTypeInfo,
            &Api::CastTypeInfoToTensorInfo, &Api::CreateMemoryInfo, &Api::CreateSessionFromArray,
            &Api::CreateSessionOptions, &Api::CreateTensorAsOrtValue, &Api::CreateTensorWithDataAsOrtValue,
            &Api::CreateValue, &Api::DisablePerSessionThreads, &Api::GetAllocatorWithDefaultOptions,
            &Api::GetAvailableProviders, &Api::GetDimensions, &Api::GetDimensionsCount, &Api::GetMapKeyType,
            &Api::GetMapValueType, &Api::GetOnnxTypeFromTypeInfo, &Api::GetOptionalContainedTypeInfo,
            &Api::GetResizedStringTensorElementBuffer, &Api::GetSequenceElementType, &Api::GetStringTensorContent,
            &Api::GetStringTensorDataLength, &Api::GetTensorElementType, &Api::GetTensorMutableData,
            &Api::GetTensorTypeAndShape, &Api::GetValue, &Api::GetValueCount, &Api::GetValueType, &Api::HasValue,
            &Api::ReleaseAvailableProviders, &Api::ReleaseMemoryInfo, &Api::ReleaseSession, &Api::ReleaseSessionOptions,
            &Api::ReleaseStatus, &Api::ReleaseTensorTypeAndShapeInfo, &Api::ReleaseTypeInfo, &Api::ReleaseValue,
            &Api::Run, &Api::SessionGetOutputTypeInfo>(api);
  api.Run = counted_run;
  api.GetAvailableProviders = [](char*** names, int* count) noexcept {
    count_ort_objects(1);
    return OrtWrapper<&Api::GetAvailableProviders>::call(names, count);
  };
  api.ReleaseAvailableProviders = [](char** names, int count) noexcept {
    count_ort_objects(-1);
    return OrtWrapper<&Api::ReleaseAvailableProviders>::call(names, count);
  };
}

}  // namespace

void wrap_ort() {
  if (ort_objects != nullptr) return;
  const lw::ort::Library& library = lw::ort::Library::find();
  library.require(ORT_API_VERSION, "this test");
  ort_objects = &handle_count("objects of ONNX Runtime");
  static Api wrapped = library.api();
  wrap_functions(wrapped);
  library.replace_api(wrapped);
}

}  // namespace laneway::test
