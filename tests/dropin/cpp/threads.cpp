// A program for ONNX Runtime, whose only knowledge of Laneway is the include. The model takes x [batch, 3] and
// ids [batch], and gives y and product [batch, 2].
#ifdef WITH_LANEWAY
#include <laneway/onnxruntime.hpp>
#else
#include <onnxruntime_cxx_api.h>
#endif

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kThreads = 8;
constexpr int kRuns = 20;
constexpr std::array kInputNames{"x", "ids"};
constexpr std::array kOutputNames{"y", "product"};

const Ort::MemoryInfo& host() {
  static const Ort::MemoryInfo info = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return info;
}

template <typename T>
Ort::Value wrap(std::vector<T>& data, const std::vector<int64_t>& shape) {
  return Ort::Value::CreateTensor<T>(host(), data.data(), data.size(), shape.data(), shape.size());
}

struct Request {
  Request(int seed, int64_t batch) : x(3 * batch), ids(batch), y(2 * batch, -1) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>((seed + 3 * i) % 29);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int64_t>((seed + i) % 2);
    inputs.push_back(wrap(x, {batch, 3}));
    inputs.push_back(wrap(ids, {batch}));
    output = wrap(y, {batch, 2});
  }

  void run(Ort::Session& session) {
    session.Run(Ort::RunOptions{nullptr}, kInputNames.data(), inputs.data(), 2, kOutputNames.data(), &output, 1);
  }

  std::vector<float> x;
  std::vector<int64_t> ids;
  std::vector<float> y;
  std::vector<Ort::Value> inputs;
  Ort::Value output{nullptr};
};

void print(const std::string& label, const Ort::Value& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  std::printf("%s", label.c_str());
  for (const int64_t size : info.GetShape()) std::printf(" [%d]", static_cast<int>(size));
  for (size_t i = 0; i < info.GetElementCount(); ++i) std::printf(" %g", value.GetTensorData<float>()[i]);
  std::printf("\n");
}

void print(const Ort::AllocatedStringPtr& name, const Ort::TypeInfo& type) {
  const auto info = type.GetTensorTypeAndShapeInfo();
  std::vector<const char*> labels(info.GetDimensionsCount());
  info.GetSymbolicDimensions(labels.data(), labels.size());
  std::printf("port %s kind %d type %d", name.get(), type.GetONNXType(), info.GetElementType());
  for (size_t i = 0; i < labels.size(); ++i) std::printf(" [%s %d]", labels[i], static_cast<int>(info.GetShape()[i]));
  std::printf("\n");
}

void describe(Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    print(session.GetInputNameAllocated(i, allocator), session.GetInputTypeInfo(i));
  }
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    print(session.GetOutputNameAllocated(i, allocator), session.GetOutputTypeInfo(i));
  }
}

void run_from_threads(Ort::Session& session) {
  std::vector<Request> requests;
  requests.reserve(kThreads * kRuns);
  for (int seed = 0; seed < kThreads * kRuns; ++seed) requests.emplace_back(seed, 1 + seed % 3);
  std::array<std::thread, kThreads> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::thread([&, thread] {
      for (int run = 0; run < kRuns; ++run) requests[thread * kRuns + run].run(session);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (Request& request : requests) print("threaded", wrap(request.y, {static_cast<int64_t>(request.y.size())}));
}

void run_in_other_ways(Ort::Session& session) {
  Request request(5, 2);
  const Ort::RunOptions options;
  const std::array reversed{kOutputNames[1], kOutputNames[0]};
  for (const Ort::Value& value :
       session.Run(options, kInputNames.data(), request.inputs.data(), 2, reversed.data(), 2)) {
    print("returned", value);
  }

  const std::array twice{kOutputNames[0], kOutputNames[0]};
  for (const Ort::Value& value : session.Run(options, kInputNames.data(), request.inputs.data(), 2, twice.data(), 2)) {
    print("twice", value);
  }

  const std::array<int64_t, 2> shape{2, 2};
  Ort::AllocatorWithDefaultOptions allocator;
  std::array<Ort::Value, 2> mixed{Ort::Value::CreateTensor<float>(allocator, shape.data(), 2), Ort::Value(nullptr)};
  session.Run(options, kInputNames.data(), request.inputs.data(), 2, kOutputNames.data(), mixed.data(), 2);
  for (const Ort::Value& value : mixed) print("mixed", value);
  std::printf("at %g\n", mixed[0].At<float>({1, 0}));

  Ort::IoBinding binding(session);
  binding.BindInput("x", request.inputs[0]);
  binding.BindInput("ids", request.inputs[1]);
  binding.BindOutput("product", host());
  binding.BindOutput("y", request.output);
  session.Run(options, binding);
  const std::vector<Ort::Value> held = binding.GetOutputValues();
  for (const float first : {1.0F, 2.0F}) {
    request.x[0] = first;
    binding.SynchronizeInputs();
    session.Run(options, binding);
    binding.SynchronizeOutputs();
    const std::vector<Ort::Value> values = binding.GetOutputValues();
    for (size_t i = 0; i < values.size(); ++i) print("bound " + binding.GetOutputNames()[i], values[i]);
    print("held", held[0]);
  }
}

void run_from_bytes(const Ort::Env& env, const std::filesystem::path& path, Ort::SessionOptions& options) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  options.AddConfigEntry("session.model_external_initializers_file_folder_path", path.parent_path().c_str());
  Ort::Session session(env, bytes.data(), bytes.size(), options);
  Request request(3, 2);
  request.run(session);
  print("from bytes", request.output);
}

bool runs_in_a_child(Ort::Session& session) {
  Request in_parent(4, 2);
  in_parent.run(session);
  if (fork() == 0) {
    Request in_child(4, 2);
    in_child.run(session);
    _exit(in_child.y == in_parent.y ? 0 : 1);
  }
  int status = 0;
  return wait(&status) > 0 && status == 0;
}

void print_error(const char* label, const std::function<void()>& action) {
  try {
    action();
    std::printf("accepted %s\n", label);
  } catch (const Ort::Exception& error) {
    std::printf("refused %s with code %d\n", label, error.GetOrtErrorCode());
  }
}

void make_mistakes(const Ort::Env& env, Ort::Session& session) {
  print_error("a missing file", [&] { Ort::Session(env, ORT_TSTR("missing.onnx"), Ort::SessionOptions()); });
  print_error("junk", [&] { Ort::Session(env, "junk junk", 9, Ort::SessionOptions()); });
  Request request(0, 1);
  print_error("a small buffer", [&] { wrap(request.x, {2, 3}); });
  const auto run = [&](const Ort::RunOptions& options, const char* output) {
    session.Run(options, kInputNames.data(), request.inputs.data(), 2, &output, 1);
  };
  print_error("an unknown output", [&] { run(Ort::RunOptions(), "z"); });
  print_error("a terminated run", [&] { run(Ort::RunOptions().SetTerminate(), "y"); });
  request.ids[0] = 7;
  print_error("an index out of range", [&] { request.run(session); });
  request.inputs[1] = wrap(request.x, {3});
  print_error("a wrong type", [&] { request.run(session); });
}

}  // namespace

int main(int argc, char** argv) {
  const Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "threads");
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(GraphOptimizationLevel::ORT_ENABLE_ALL);
  if (argc > 2) options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions{});
  Ort::Session session(env, argv[1], options);
#ifdef WITH_LANEWAY
  std::fprintf(stderr, "on %s\n", session.GetLanewayRuntime().device().c_str());
#endif
  describe(session);
  run_from_threads(session);
  run_in_other_ways(session);
  run_from_bytes(env, argv[1], options);
  make_mistakes(env, session);
  if (argc == 2 && !runs_in_a_child(session)) std::printf("the child failed\n");
}
