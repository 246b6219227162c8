// Sixteen threads call one model. Their requests are batched, with one copy of the weights and no lock in this file.
#include <chrono>
#include <future>
#include <iostream>
#include <laneway/laneway.hpp>
#include <vector>

#include "sample_data.hpp"

constexpr int kThreads = 16;
constexpr int kRunsPerThread = 20;

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3) {
    std::cerr << "usage: many_threads MODEL.onnx [DEVICE]\n";
    return 2;
  }
  const laneway::Runtime runtime({.device = argc == 3 ? argv[2] : "auto"});
  const laneway::Model model = runtime.load(argv[1]);
  model.warm(sample_inputs(runtime, model, 0).shapes(), kThreads);  // optional: tunes now, not in the background

  const auto work = [&](int thread) {
    const laneway::Tensors inputs = sample_inputs(runtime, model, static_cast<float>(thread));
    laneway::Tensors outputs;
    for (int run = 0; run < kRunsPerThread; ++run) outputs = model.run(inputs);
    return outputs;
  };

  const auto start = std::chrono::steady_clock::now();
  std::vector<std::future<laneway::Tensors>> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads[thread] = std::async(std::launch::async, work, thread);
  for (const auto& thread : threads) thread.wait();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  for (int thread = 0; thread < kThreads; ++thread) {
    const laneway::Tensors outputs = threads[thread].get();
    std::cout << "thread " << thread << ": " << summary(outputs) << '\n';
  }
  std::cout << kThreads * kRunsPerThread << " runs on " << runtime.device() << " in " << elapsed.count() << " s, "
            << runtime.stats().mean_batch_size << " to a batch\n";
  return 0;
} catch (const laneway::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
