// Does the host's share of loading a model for a GPU, and prints each phase's processor time and the peak of memory.
// usage: laneway_load_phases MODEL [fp16]
#include <cstdio>
#include <ctime>
#include <fstream>
#include <utility>

#include "base/dump.h"
#include "onnx/lower.h"
#include "plan/footprint.h"
#include "plan/weights.h"
#include "support/kernel_sources.h"

namespace lw {
namespace {

// getrusage's figure starts at the parent's.
void print_peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> word) std::printf("peak_kib %s\n", word.c_str());
  }
}

void load(const char* path, Precision precision) {
  auto end_of = [since = std::clock()](const char* phase) mutable {
    const std::clock_t now = std::clock();
    std::printf("%s %.4f\n", phase, static_cast<double>(now - std::exchange(since, now)) / CLOCKS_PER_SEC);
  };
  const onnx::Model model = onnx::read_file(path);
  onnx::fingerprint(model);
  end_of("read");
  ir::Graph graph = onnx::lower(model);
  end_of("lower");
  const plan::Plan plan = plan::make_plan(std::move(graph), model.signature, precision);
  plan::weight_bytes(plan);
  end_of("plan");
  const std::vector<std::string> sources = test::generate_kernels(plan);
  dump("kernels.cu", [&] { return join(sources, "\n"); });
  end_of("generate");
  plan::prepare_weights(plan, plan::weights_of(plan), [](size_t, const Tensor&) {});
  end_of("weights");
  print_peak_memory();
}

}  // namespace
}  // namespace lw

int main(int count, char** arguments) {
  if (count < 2) return 2;
  lw::load(arguments[1],
           count > 2 && std::string_view(arguments[2]) == "fp16" ? lw::Precision::Fp16 : lw::Precision::Default);
}
