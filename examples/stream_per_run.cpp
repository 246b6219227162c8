// One thread and one model keep four CUDA streams busy, so that one run's copies overlap another's compute.
#include <cuda_runtime.h>

#include <iostream>
#include <laneway/laneway.hpp>
#include <optional>
#include <stdexcept>
#include <vector>

#include "sample_data.hpp"

namespace {

constexpr int kStreams = 4;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void copy(const laneway::Tensors& from, const laneway::Tensors& to, cudaStream_t stream) {
  for (const auto& [name, source] : from) {
    check(cudaMemcpyAsync(to[name].data(), source.data(), source.bytes(), cudaMemcpyDefault, stream));
  }
}

struct Run {
  cudaStream_t stream = nullptr;
  laneway::Tensors host_inputs, device_inputs, device_outputs, host_outputs;
  std::optional<laneway::Ticket> ticket;
};

// Allocating can stall the GPU, so it all happens before the first run.
Run prepare(const laneway::Runtime& gpu, const laneway::Model& model, float value) {
  Run run;
  check(cudaStreamCreateWithFlags(&run.stream, cudaStreamNonBlocking));
  run.host_inputs = sample_inputs(gpu, model, value, laneway::Memory::Pinned);
  for (const auto& [name, tensor] : run.host_inputs) {
    run.device_inputs.add(name, gpu.allocate(laneway::Memory::Device, tensor.dtype(), tensor.shape()));
  }
  run.device_outputs = model.allocate_outputs(run.host_inputs, laneway::Memory::Device);
  run.host_outputs = model.allocate_outputs(run.host_inputs, laneway::Memory::Pinned);
  return run;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: stream_per_run MODEL.onnx\n";
    return 2;
  }
  const laneway::Runtime gpu({.device = "cuda:0"});
  const laneway::Model model = gpu.load(argv[1]);
  std::vector<Run> runs(kStreams);
  for (int i = 0; i < kStreams; ++i) runs[i] = prepare(gpu, model, static_cast<float>(i));
  model.warm(runs[0].host_inputs.shapes(), 1);  // for one caller: enqueue does not batch

  // Nothing in this loop waits for the GPU. Kernels of your own can go before and after enqueue.
  for (Run& run : runs) {
    copy(run.host_inputs, run.device_inputs, run.stream);
    run.ticket = model.enqueue(run.stream, run.device_inputs, run.device_outputs);
    copy(run.device_outputs, run.host_outputs, run.stream);
  }

  for (int i = 0; i < kStreams; ++i) {
    check(cudaStreamSynchronize(runs[i].stream));
    runs[i].ticket->wait();  // throws what the GPU found, such as an index out of range
    std::cout << "stream " << i << ": " << summary(runs[i].host_outputs) << '\n';
    check(cudaStreamDestroy(runs[i].stream));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
