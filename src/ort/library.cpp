#include "ort/library.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <mutex>

#include "base/log.h"
#include "base/platform.h"
#include "base/process.h"
#include "base/python_packages.h"

namespace lw::ort {
namespace {

bool contains_any(std::string_view message, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](auto phrase) { return message.find(phrase) != std::string_view::npos; });
}

// ORT gives most failures one code, so its words have to tell them apart.
ErrorKind classify(int code, std::string_view message, ErrorKind otherwise) {
  if (contains_any(message, {"Failed to allocate memory", "bad_alloc", "out of memory", "than requested bytes"})) {
    return ErrorKind::OutOfMemory;
  }
  if (code == ORT_NO_SUCHFILE) return ErrorKind::File;
  if (code == ORT_NOT_IMPLEMENTED ||
      contains_any(message, {"is not a registered function/op", "No Op registered", "Unsupported model IR version",
                             "is under development", "graph capture", "stream is capturing", "during capture"})) {
    return ErrorKind::Unsupported;
  }
  // A provider misses a library, the driver is too old, there is no GPU, or there is none of that number.
  if (contains_any(message, {"Failed to load library", "CUDA failure 35:", "CUDA failure 100:", "CUDA failure 101:"})) {
    return ErrorKind::DeviceUnavailable;
  }
  if (contains_any(message, {"CUDA failure", "CUDNN failure", "CUBLAS failure"})) return ErrorKind::Device;
  return otherwise;
}

bool is_older_than(std::string_view release, uint32_t wanted_minor) {
  if (!release.starts_with("1.")) return false;
  uint32_t minor = 0;
  std::from_chars(release.data() + 2, release.data() + release.size(), minor);
  return minor < wanted_minor;
}

// npos where the message has none of the marks.
size_t start_of_cause(std::string_view message) {
  for (const std::string_view start : {"CUDA failure", "CUDNN failure", "CUBLAS failure"}) {
    if (const size_t found = message.rfind(start); found != std::string_view::npos) return found;
  }
  for (const std::string_view lead_in : {" was false. ", " : FAIL : "}) {
    if (const size_t found = message.rfind(lead_in); found != std::string_view::npos) return found + lead_in.size();
  }
  return std::string_view::npos;
}

SharedLibrary load(std::span<const std::string> names, std::string_view problem) {
  // Since 1.29, ORT reports its start before it can be told not to.
  set_environment_default("ORT_DISABLE_TELEMETRY", "1");
  try {
    return SharedLibrary::open(names);
  } catch (const Error& error) {
    fail(ErrorKind::DeviceUnavailable, "{}: {}", problem, error.what());
  }
}

}  // namespace

Library::Library(const SharedLibrary& library, const OrtApiBase& base)
    : name_(library.name()), version_(base.GetVersionString()) {
  // Each release has one table for all the versions up to its own.
  constexpr uint32_t kOldest = 5;
  require(kOldest, "Laneway");
  api_ = base.GetApi(kOldest);
  if (api_ == nullptr) fail(ErrorKind::DeviceUnavailable, "{} gives no table of functions", printable(name_));
  const auto threads = create(api_->CreateThreadingOptions, api_->ReleaseThreadingOptions);
  check(api_->SetGlobalIntraOpNumThreads(threads.get(), usable_cores()));
  check(api_->SetGlobalInterOpNumThreads(threads.get(), 1));
  // Spinning workers would take the cores from concurrent callers.
  check(api_->SetGlobalSpinControl(threads.get(), 0));
  // ORT would print each error that it also returns.
  const auto level = log_enabled(LogLevel::Debug) ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_FATAL;
  check(api_->CreateEnvWithGlobalThreadPools(level, "laneway", threads.get(), &env_));
  check(api_->DisableTelemetryEvents(env_));
  host_memory_ = memory_info("Cpu", 0).release();
  log(LogLevel::Debug, text("using ONNX Runtime {} from {}", version_, printable(name_)));
}

const Library& Library::instance_for(const SharedLibrary& library) {
  static std::mutex mutex;  // guards `instances`
  static auto* const instances = new std::map<const OrtApiBase*, std::unique_ptr<const Library>>;
  const OrtApiBase* (*get_base)() = nullptr;
  library.bind(get_base, "OrtGetApiBase");
  const std::scoped_lock lock(mutex);
  auto& instance = (*instances)[get_base()];
  if (!instance) instance.reset(new Library(library, *get_base()));
  return *instance;
}

const Library& Library::open(const std::string& path) {
  return instance_for(load(std::array{path}, "cannot load ONNX Runtime"));
}

const Library& Library::find() {
  if (const auto path = environment("LANEWAY_ORT_LIBRARY")) {
    return instance_for(load(std::array{*path}, "cannot load ONNX Runtime from LANEWAY_ORT_LIBRARY"));
  }
  const std::string file = kOnWindows ? "onnxruntime.dll" : "libonnxruntime.so";
  if (const auto wheel = find_in_python_environments(module_folder(), "onnxruntime/capi", file))
    return open(wheel->string());
  return instance_for(load(
      kOnWindows ? std::vector{file} : std::vector{file + ".1", file},
      "ONNX Runtime was not found; run `pip install onnxruntime`, or set LANEWAY_ORT_LIBRARY to the path of " + file));
}

void Library::require(uint32_t minor, std::string_view user, ErrorKind kind) const {
  if (!is_older_than(version_, minor)) return;
  fail(kind, "{} is ONNX Runtime {}; {} needs 1.{} or later", printable(name_), printable(version_), user, minor);
}

void Library::require_cuda_functions() const { require(16, "its CUDA provider", ErrorKind::Unsupported); }

std::vector<std::string> Library::providers() const {
  char** names = nullptr;
  int count = 0;
  check(api_->GetAvailableProviders(&names, &count));
  const auto release = [&](char** list) { api_->ReleaseStatus(api_->ReleaseAvailableProviders(list, count)); };
  const std::unique_ptr<char*, decltype(release)> owned(names, release);
  return {names, names + count};
}

void Library::check(OrtStatus* status, ErrorKind kind, std::string_view subject) const {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api_->ReleaseStatus);
  const std::string_view message = api_->GetErrorMessage(status);
  fail(classify(api_->GetErrorCode(status), message, kind), "{}{}ONNX Runtime: {}", subject,
       subject.empty() ? "" : ": ", tidy_message(message));
}

Owned<OrtSessionOptions> Library::session_options() const {
  return create(api_->CreateSessionOptions, api_->ReleaseSessionOptions);
}

Owned<OrtMemoryInfo> Library::memory_info(const char* name, int ordinal) const {
  return create(api_->CreateMemoryInfo, api_->ReleaseMemoryInfo, name, OrtDeviceAllocator, ordinal, OrtMemTypeDefault);
}

Owned<OrtValue> Library::wrap(const Tensor& tensor, const OrtMemoryInfo* memory) const {
  return create(api_->CreateTensorWithDataAsOrtValue, api_->ReleaseValue, memory != nullptr ? memory : host_memory_,
                tensor.data, tensor.bytes(), tensor.shape.data(), tensor.shape.size(),
                static_cast<ONNXTensorElementDataType>(tensor.dtype));
}

std::pair<int, Shape> Library::layout_of(const OrtValue* value) const {
  const auto info = create(api_->GetTensorTypeAndShape, api_->ReleaseTensorTypeAndShapeInfo, value);
  ONNXTensorElementDataType code{};
  size_t rank = 0;
  check(api_->GetTensorElementType(info.get(), &code));
  check(api_->GetDimensionsCount(info.get(), &rank));
  Shape shape(rank);
  check(api_->GetDimensions(info.get(), shape.data(), rank));
  return {code, std::move(shape)};
}

Tensor Library::adopt(Owned<OrtValue> value) const {
  auto [code, shape] = layout_of(value.get());
  const std::optional<DType> dtype = dtype_from_code(code);
  if (!dtype) fail(ErrorKind::Unsupported, "an output has ONNX Runtime's element type {}, not a plain one", code);
  Tensor tensor{*dtype, std::move(shape), nullptr, nullptr};
  // ORT gives an empty tensor no address.
  if (tensor.count() == 0) return Tensor::allocate(*dtype, tensor.shape);
  check(api_->GetTensorMutableData(value.get(), &tensor.data));
  tensor.owner = std::move(value);
  return tensor;
}

std::string tidy_message(std::string_view message) {
  constexpr size_t kNowhere = std::string::npos;
  std::string line(message);
  std::ranges::replace_if(
      line, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, ' ');

  // An exception reads "/path/file.cc:12 function(parameters) The cause.", with no one mark between the last two.
  const size_t location = std::min(line.find(".cc:"), line.find(".h:"));
  const size_t cause = start_of_cause(line);
  if (location < cause && line.find_first_not_of(' ', cause) != kNowhere) {
    const size_t start = line.rfind(' ', location) + 1;
    line.erase(start, cause - start);
  }
  line.erase(std::min(line.find(" ; GPU="), line.size()));
  line.erase(line.find_last_not_of(' ') + 1);

  // A long message names its node at the start and its cause at the end.
  constexpr size_t kKept = 250;
  if (line.size() > 2 * kKept) {
    const size_t from = line.rfind(' ', kKept);
    const size_t to = line.find(' ', line.size() - kKept);
    if (from != kNowhere && to != kNowhere) line.replace(from, to - from, " ...");
  }
  return line;
}

}  // namespace lw::ort
