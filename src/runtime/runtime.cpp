#include "runtime/runtime.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "base/paths.h"
#include "cuda/cuda_device.h"
#include "model/pipeline/from_wires.h"
#include "model/requests.h"
#include "ort/ort_device.h"
#include "reference/reference_device.h"
#include "trace/nvtx.h"
#include "trace/trace_file.h"

namespace lw {
namespace {

void announce_once(const std::string& choice) {
  static std::atomic_flag announced;
  if (!announced.test_and_set()) log(LogLevel::Notice, choice);
}

std::shared_ptr<Device> open_best_device(const RuntimeOptions& options) {
  std::string why_no_gpu;
  try {
    std::shared_ptr<Device> gpu = cuda::open_device(0, options.gpu);
    announce_once(text("using {}, the first GPU", gpu->name()));
    return gpu;
  } catch (const Error& error) {
    // A GPU that is there but full or faulty is an error to report, not a reason to be slow.
    if (error.kind() != ErrorKind::DeviceUnavailable) throw;
    why_no_gpu = error.what();
  }
  try {
    std::shared_ptr<Device> cpu = ort::open_device(options.ort);
    announce_once(text("using cpu{}, since cuda:0 is not available: {}",
                       options.gpu.memory_budget == 0 ? "" : ", where memory_budget does not apply", why_no_gpu));
    return cpu;
  } catch (const Error& error) {
    fail(error.kind(), "no device is available. cuda:0: {}. cpu: {}", why_no_gpu, error.what());
  }
}

[[noreturn]] void refuse_budget(const std::string& device) {
  fail(ErrorKind::Unsupported,
       "memory_budget cannot be kept on {}, where ONNX Runtime allocates the memory; leave it out, or use cuda",
       device);
}

std::shared_ptr<Device> open_device(const RuntimeOptions& options) {
  switch (options.device.kind) {
    case DeviceChoice::Kind::SeveralCuda: fail(ErrorKind::Unsupported, "this needs one GPU, such as cuda:0");
    case DeviceChoice::Kind::Cuda: return cuda::open_device(options.device.ordinal, options.gpu);
    case DeviceChoice::Kind::Reference: return reference::open_device(options.gpu.memory_budget, options.emulates_tf32);
    case DeviceChoice::Kind::Auto: return open_best_device(options);
    case DeviceChoice::Kind::Ort: break;
  }
  if (options.gpu.memory_budget != 0)
    refuse_budget(options.ort.provider.empty() ? "cpu" : "ort:" + printable(options.ort.provider));
  return ort::open_device(options.ort);
}

Scheduler::Limits limits_for(const RuntimeOptions& options, const Device& device) {
  return {.lanes = static_cast<size_t>(options.max_lanes.value_or(device.traits().default_lanes)),
          .queued = static_cast<size_t>(options.max_queue)};
}

// The trace lasts as long as the scheduler, which models and futures keep when their runtime has gone.
std::shared_ptr<Scheduler> open_scheduler(const std::shared_ptr<Device>& device, const RuntimeOptions& options) {
  trace::has_nvtx_tool();
  auto trace_file = options.trace.empty() ? nullptr : trace::record_to_file(path_of(options.trace));
  return {new Scheduler(device, limits_for(options, *device)),
          [trace_file = std::move(trace_file)](const Scheduler* scheduler) mutable {
            delete scheduler;
            trace_file.reset();
          }};
}

std::shared_ptr<Scheduler> open_host(const RuntimeOptions& options) {
  const std::shared_ptr<Device> host = model::open_host_device();
  return std::make_shared<Scheduler>(host, Scheduler::Limits{static_cast<size_t>(host->traits().default_lanes),
                                                             static_cast<size_t>(options.max_queue)});
}

}  // namespace

Runtime::Runtime(const RuntimeOptions& options) : Runtime(open_device(options), options) {}

Runtime::Runtime(const std::shared_ptr<Device>& device, const RuntimeOptions& options)
    : engine_{device, open_scheduler(device, options), options.ort.library},
      device_name_(device->name()),
      host_(open_host(options)),
      models_(engine_) {}

std::unique_ptr<const Model> Runtime::load(const onnx::Model& file, const ModelOptions& options,
                                           std::shared_ptr<RandomKeys> random_keys) const {
  return std::make_unique<const Model>(
      model::Instance{models_.open(file, options), options.queue, std::move(random_keys)}, host_);
}

std::unique_ptr<const Model> Runtime::join(std::vector<pipeline::NamedWire> outputs) const {
  return std::make_unique<const Model>(pipeline::from_wires(engine_, std::move(outputs)), host_);
}

void Runtime::set_memory_budget(size_t bytes) const {
  if (bytes != 0 && !engine_.device->traits().keeps_budget) refuse_budget(device_name_);
  engine_.device->budget()->set_limit(bytes);
}

void Runtime::trim() const {
  engine_.scheduler->lanes()->trim();
  engine_.device->trim();
}

std::function<size_t()> Runtime::in_flight_gauge() const {
  return [scheduler = engine_.scheduler, host = host_] { return scheduler->in_flight() + host->in_flight(); };
}

laneway_stats Runtime::stats() const {
  const Budget::Figures memory = engine_.device->budget()->figures();
  laneway_stats stats{.struct_size = sizeof(laneway_stats),
                      .memory_budget = memory.limit,
                      .device_bytes = memory.total,
                      .peak_device_bytes = memory.peak,
                      .weight_bytes = memory.of(Use::Weights),
                      .arena_bytes = memory.of(Use::Arenas),
                      .tuning_bytes = memory.of(Use::Tuning),
                      .tensor_bytes = memory.of(Use::Tensors),
                      .reserve_bytes = memory.of(Use::Reserve),
                      .models = models_.size()};
  engine_.scheduler->add_stats(stats);
  engine_.device->add_stats(stats);
  stats.variants_compiled += *engine_.variants_compiled;
  // Batches and queue times are those of the stages, which is where requests meet and wait.
  laneway_stats walked{};
  host_->add_stats(walked);
  for (const auto count : {&laneway_stats::queued, &laneway_stats::running, &laneway_stats::succeeded,
                           &laneway_stats::failed, &laneway_stats::cancelled, &laneway_stats::expired}) {
    stats.*count += walked.*count;
  }
  return stats;
}

}  // namespace lw
