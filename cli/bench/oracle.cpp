#include "cli/bench/oracle.h"

#include <algorithm>
#include <limits>

#include "base/log.h"
#include "base/parallel.h"
#include "base/paths.h"
#include "cli/bench/accuracy.h"
#include "cli/public_tensors.h"
#include "ort/library.h"

namespace lw::cli {

Oracle::Oracle(const Job& job, std::span<const Workload> workloads)
    : paths_(job.models),
      ort_library_(job.ort_library.empty() ? library_path(job.settings.ort_library) : job.ort_library),
      metric_(job.metric),
      workloads_(workloads),
      models_(paths_.size()) {}

void Oracle::prepare() {
  if (!name_.empty()) return;
  std::string obstacle;
  try {
    const ort::Library& library = ort_library_.empty() ? ort::Library::find() : ort::Library::open(ort_library_);
    load_on({.device = "cpu", .ort_library = path_of(ort_library_)},
            text("ONNX Runtime {}, CPU provider", library.version()));
    return;
  } catch (const laneway::Unsupported& error) {
    obstacle = error.what();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::DeviceUnavailable) throw;
    obstacle = error.what();
  }
  log(LogLevel::Notice, text("checking outputs with the reference device, which is slow: {}", obstacle));
  load_on({.device = "reference"}, "the reference device");
}

void Oracle::load_on(const laneway::RuntimeOptions& where, std::string name) {
  const laneway::Runtime runtime(where);
  parallel_for(paths_.size(), [&](size_t i) {
    models_[i] = runtime.load(path_of(paths_[i]), {.precision = "fp32", .deterministic = true});
  });
  name_ = std::move(name);
}

const Tensors& Oracle::outputs_of(RequestId request) {
  request.number = workloads_[request.model].first_like(request.number);
  if (!outputs_.contains(request)) {
    prepare();
    const Workload& workload = workloads_[request.model];
    const Tensors inputs = workload.request(request.number);
    outputs_.emplace(request, share(models_[request.model]->run(lend(workload.signature().inputs, inputs))));
  }
  return outputs_.at(request);
}

double Oracle::separation() const {
  double least = std::numeric_limits<double>::infinity();
  const decltype(outputs_)::value_type* previous = nullptr;
  for (const auto& entry : outputs_) {
    const auto& [request, outputs] = entry;
    if (previous != nullptr && previous->first.model == request.model) {
      double largest = 0;
      for (size_t i = 0; i < outputs.size(); ++i) {
        largest = std::max(largest, error_by(metric_, outputs[i], previous->second[i]));
      }
      least = std::min(least, largest);
    }
    previous = &entry;
  }
  return least;
}

}  // namespace lw::cli
