#include "cli/bench/oracle.h"

#include <algorithm>
#include <limits>

#include "base/log.h"
#include "base/parallel.h"
#include "cli/bench/accuracy.h"
#include "ort/library.h"
#include "ort/ort_device.h"
#include "reference/reference_device.h"

namespace lw::cli {
namespace {

double separation_of(const std::vector<Example>& examples) {
  double least = std::numeric_limits<double>::infinity();
  for (size_t i = 1; i < examples.size(); ++i) {
    double largest = 0;
    for (size_t k = 0; k < examples[i].outputs.size(); ++k) {
      largest = std::max(largest, relative_error(examples[i].outputs[k], examples[i - 1].outputs[k]));
    }
    least = std::min(least, largest);
  }
  return least;
}

Oracle consult(Device& device, std::string name, const onnx::Model& model, std::vector<Example>& examples) {
  const std::shared_ptr<const Executable> executable = device.load(model, Precision::Fp32);
  try {
    parallel_for(examples.size(), [&](size_t i) {
      Request request{examples[i].inputs, std::vector<std::optional<Tensor>>(model.signature.outputs.size())};
      executable->run(*device.create_lane(), request);
      examples[i].outputs.clear();
      for (const std::optional<Tensor>& output : request.outputs) examples[i].outputs.push_back(*output);
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidInput) throw;
    fail(error.kind(), "{}; choose other inputs with --dim or --input", error.what());
  }
  return {std::move(name), separation_of(examples)};
}

Oracle consult_ort(const ort::Library& library, const onnx::Model& model, std::vector<Example>& examples) {
  return consult(*ort::open_cpu_device(library), text("ONNX Runtime {}, CPU provider", library.version()), model,
                 examples);
}

}  // namespace

Oracle consult_oracle(const onnx::Model& model, const ort::Library* library, std::vector<Example>& examples) {
  if (library != nullptr) return consult_ort(*library, model, examples);
  try {
    return consult_ort(ort::Library::find(), model, examples);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::DeviceUnavailable && error.kind() != ErrorKind::Unsupported) throw;
    log(LogLevel::Notice, text("checking outputs with the reference device, which is slow: {}", error.what()));
  }
  return consult(*reference::open_device(), "the reference device", model, examples);
}

}  // namespace lw::cli
