// One side of bench/ort_plugin.py: closed loops of callers, through Laneway's own API or through ONNX Runtime's.
// usage: laneway_plugin_bench SIDE MODEL FOLDER ORT_LIBRARY PLUGIN SECONDS WARM_UP_SECONDS
//
// FOLDER/inputs has a line for each input: its name, ONNX's number for its type, and its sizes. Thread T sends the
// files FOLDER/T.NAME, and writes its last result's first output to FOLDER/T.SIDE.
#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <laneway/laneway.hpp>
#include <sstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t kThreads = 16;
constexpr size_t kSessions = 10;

struct Input {
  std::string name;
  int type = 0;
  laneway::Shape shape;
  std::string bytes;
};

// Runs a thread's request. It also copies the first output, if it is given a place for that.
using Caller = std::function<void(std::string* output)>;

std::vector<Input> read_inputs(const std::string& folder, size_t thread) {
  std::vector<Input> inputs;
  std::ifstream list(folder + "/inputs");
  for (std::string line; std::getline(list, line);) {
    std::istringstream words(line);
    Input& input = inputs.emplace_back();
    words >> input.name >> input.type;
    input.shape.assign(std::istream_iterator<int64_t>(words), {});
    std::ifstream file(folder + "/" + std::to_string(thread) + "." + input.name, std::ios::binary);
    input.bytes.assign(std::istreambuf_iterator<char>(file), {});
  }
  return inputs;
}

Caller call_laneway(const laneway::Model& model, const std::vector<Input>& inputs) {
  return [&](std::string* output) {
    laneway::Tensors tensors;
    for (const auto& [name, type, shape, bytes] : inputs)
      tensors.add(name, laneway::Tensor::wrap(bytes.data(), static_cast<laneway::DType>(type), shape));
    const laneway::Tensor first = model.run(tensors)[0];
    if (output != nullptr) output->assign(static_cast<const char*>(first.data()), first.bytes());
  };
}

Caller call_ort(Ort::Session& session, std::vector<Input>& inputs) {
  const auto host =
      std::make_shared<Ort::MemoryInfo>(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
  return [&, host, wanted = session.GetOutputNames()](std::string* output) {
    std::vector<const char*> names;
    std::vector<Ort::Value> values;
    for (auto& [name, type, shape, bytes] : inputs) {
      names.push_back(name.c_str());
      values.push_back(Ort::Value::CreateTensor(*host, bytes.data(), bytes.size(), shape.data(), shape.size(),
                                                static_cast<ONNXTensorElementDataType>(type)));
    }
    const char* const name = wanted[0].c_str();
    const auto results = session.Run(Ort::RunOptions{nullptr}, names.data(), values.data(), values.size(), &name, 1);
    if (output != nullptr)
      output->assign(static_cast<const char*>(results[0].GetTensorRawData()), results[0].GetTensorSizeInBytes());
  };
}

struct Figures {
  double rate = 0;
  double median_seconds = 0;  // of the first thread
};

// With `outputs`, each thread ends with a call whose result it keeps.
Figures measure(std::span<const Caller> callers, double seconds, std::string* outputs = nullptr) {
  std::vector<std::vector<double>> times(callers.size());
  const Clock::time_point start = Clock::now();
  {
    std::vector<std::jthread> threads;
    threads.reserve(callers.size());
    for (size_t i = 0; i < callers.size(); ++i) {
      threads.emplace_back([&, i] {
        for (bool is_last = false; !is_last;) {
          const Clock::time_point before = Clock::now();
          is_last = Seconds(before - start).count() >= seconds;
          callers[i](is_last && outputs != nullptr ? outputs + i : nullptr);
          times[i].push_back(Seconds(Clock::now() - before).count());
        }
      });
    }
  }
  double count = 0;
  for (const std::vector<double>& own : times) count += static_cast<double>(own.size());
  const double rate = count / Seconds(Clock::now() - start).count();
  std::ranges::sort(times[0]);
  return {rate, times[0][times[0].size() / 2]};
}

// The plugin has no call that waits for tuning, and no statistic shows that kernels are being compiled.
void warm_up(std::span<const Caller> callers, double seconds) {
  for (const Clock::time_point start = Clock::now(); Seconds(Clock::now() - start).count() < seconds;) {
    measure(callers, 0.1);
    measure(callers.first(1), 0.05);
  }
}

Ort::SessionOptions options_for(const std::string& side, Ort::Env& env, const char* plugin) {
  Ort::SessionOptions options;
  if (side == "ort-cuda") {
    options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions{});
    return options;
  }
  env.RegisterExecutionProviderLibrary("laneway", plugin);
  const std::string_view wanted = side == "plugin" ? "LanewayExecutionProvider" : "LanewayDeviceExecutionProvider";
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [&](const Ort::ConstEpDevice& device) { return device.EpName() != wanted; });
  options.AppendExecutionProvider_V2(env, {devices.at(0)}, Ort::KeyValuePairs());
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  return options;
}

void run(const std::string& side, const char* path, const std::string& folder, const char* library, const char* plugin,
         double seconds, double warm_up_seconds) {
  std::vector<std::vector<Input>> inputs(kThreads);
  for (size_t thread = 0; thread < kThreads; ++thread) inputs[thread] = read_inputs(folder, thread);
  std::optional<laneway::Runtime> runtime;
  if (side != "ort-cuda")
    runtime.emplace(laneway::RuntimeOptions{.device = std::getenv("LANEWAY_DEVICE"), .shared = true});

  std::optional<laneway::Model> model;
  std::optional<Ort::Env> env;
  std::vector<Ort::Session> sessions;
  if (side == "laneway") {
    model = runtime->load(path);
  } else {
    void* const handle = dlopen(library, RTLD_NOW);
    if (handle == nullptr) throw std::runtime_error(dlerror());
    Ort::InitApi(reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(handle, "OrtGetApiBase"))()->GetApi(ORT_API_VERSION));
    env.emplace(ORT_LOGGING_LEVEL_ERROR, "bench");
    const Ort::SessionOptions options = options_for(side == "sessions" ? "plugin" : side, *env, plugin);
    while (sessions.size() < (side == "sessions" ? kSessions : 1)) sessions.emplace_back(*env, path, options);
  }
  const uint64_t weight_bytes = runtime ? runtime->stats().weight_bytes : 0;
  std::vector<Caller> callers;
  callers.reserve(kThreads);
  for (std::vector<Input>& own : inputs)
    callers.push_back(model ? call_laneway(*model, own) : call_ort(sessions[callers.size() % sessions.size()], own));

  warm_up(callers, warm_up_seconds);
  std::vector<std::string> outputs(kThreads);
  const Figures alone = measure(std::span(callers).first(1), seconds / 2);
  const Figures together = measure(callers, seconds, outputs.data());
  for (size_t thread = 0; thread < kThreads; ++thread)
    std::ofstream(folder + "/" + std::to_string(thread) + "." + side, std::ios::binary) << outputs[thread];
  std::cout << alone.median_seconds << ' ' << together.rate << ' ' << weight_bytes << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 8 || std::getenv("LANEWAY_DEVICE") == nullptr) throw std::runtime_error("run bench/ort_plugin.py");
    run(argv[1], argv[2], argv[3], argv[4], argv[5], std::stod(argv[6]), std::stod(argv[7]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
