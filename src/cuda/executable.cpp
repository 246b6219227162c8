#include "cuda/executable.h"

#include "cuda/callers_graph.h"
#include "cuda/run_lane.h"
#include "cuda/schedule_cache.h"

namespace lw::cuda {
namespace {

// It holds no weights, so that keeping a ticket keeps no model in memory.
class StreamTicket final : public Ticket {
 public:
  StreamTicket(const Gpu& gpu, std::shared_ptr<Receipt> receipt,
               std::shared_ptr<const std::vector<ir::IndexCheck>> checks, Sizes sizes)
      : gpu_(gpu), receipt_(std::move(receipt)), checks_(std::move(checks)), sizes_(std::move(sizes)) {}

  bool ready() const override {
    const Gpu::Scope scope(gpu_);
    return is_complete(receipt_->done);
  }

  void wait() const override {
    const Gpu::Scope scope(gpu_);
    check(driver().cuEventSynchronize(receipt_->done.get()), "finish work on the GPU");
    plan::throw_if_failed(*checks_, sizes_, *receipt_->status);
  }

 private:
  const Gpu& gpu_;
  std::shared_ptr<Receipt> receipt_;
  std::shared_ptr<const std::vector<ir::IndexCheck>> checks_;
  Sizes sizes_;
};

// Called before ours is made current, since the default stream is that of whichever context is.
void check_context_of(CUstream stream, const Gpu& gpu) {
  const bool is_default = stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  CUcontext context = nullptr;
  if (is_default) {
    check(driver().cuCtxGetCurrent(&context), "find the current context");
  } else {
    const Gpu::Scope scope(gpu);
    check(driver().cuStreamGetCtx(stream, &context), "use the stream");
  }
  if (context == nullptr || context == gpu.context) return;
  fail(ErrorKind::WrongContext,
       "the stream belongs to another CUDA context; create it in the primary context of cuda:{}", gpu.ordinal);
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(std::shared_ptr<const Program> program, std::shared_ptr<StreamLanes> stream_lanes)
      : program_(std::move(program)),
        plan_(program_->plan()),
        gpu_(program_->gpu()),
        checks_(std::make_shared<const std::vector<ir::IndexCheck>>(plan_.checks)),
        stream_lanes_(std::move(stream_lanes)),
        schedules_(*program_) {}

  ~CudaExecutable() override {
    const Gpu::Scope scope(gpu_);
    if (has_enqueued_) stream_lanes_->drain();
  }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return plan::bind(plan_, plan::sizes_of(plan_, inputs)).output_shapes;
  }

  void warm(const std::vector<Tensor>& inputs) const override {
    const Gpu::Scope scope(gpu_);
    schedules_.warm(inputs);
  }

  void catch_up() const override {
    const Gpu::Scope scope(gpu_);
    schedules_.catch_up();
  }

  void run(Lane& any_lane, Request& request) const override {
    const Gpu::Scope scope(gpu_);
    auto& lane = dynamic_cast<RunLane&>(any_lane);
    const ScheduleCache::Use use = schedules_.use(request.inputs);
    const Placement& placement = schedules_.place(use, lane.arena(), request.caller_waits);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const plan::Port& port = plan_.outputs[i];
      prepare_output(request.outputs[i], port.name, port.dtype, use.schedule->binding().output_shapes[i]);
    }
    lane.run(plan_, *use.schedule, placement, request);
  }

  std::shared_ptr<Ticket> enqueue(void* callers_stream, const Request& request) const override {
    auto* const stream = static_cast<CUstream>(callers_stream);
    check_context_of(stream, gpu_);
    const Gpu::Scope scope(gpu_);
    const ScheduleCache::Use use = schedules_.use(request.inputs);
    const Schedule& schedule = *use.schedule;
    check_tensors(request, schedule.binding());
    const std::shared_ptr<Receipt> receipt = stream_lanes_->take_receipt();

    if (CUgraph graph = graph_under_capture(stream)) {
      free_what_graphs_released();
      const auto kept = std::make_shared<Captured>(
          Captured{program_, use.schedule, receipt, allocate_device(gpu_, schedule.arena_bytes())});
      kept->placement = schedule.place(kept->arena.get());
      keep_alive_with(graph, kept);
      put_on(stream, schedule, *kept->placement, request, *receipt);
    } else {
      has_enqueued_ = true;
      stream_lanes_->with_arena(stream, [&](const std::shared_ptr<Arena>& arena) {
        put_on(stream, schedule, schedules_.place(use, arena, true), request, *receipt);
        check(driver().cuEventRecord(receipt->done.get(), stream), "record an event");
      });
    }
    return std::make_shared<StreamTicket>(gpu_, receipt, checks_, schedule.binding().sizes);
  }

 private:
  // All that the nodes added to a caller's graph point to.
  struct Captured {
    std::shared_ptr<const Program> program;
    std::shared_ptr<const Schedule> schedule;
    std::shared_ptr<Receipt> receipt;
    DeviceMemory arena;
    std::unique_ptr<Placement> placement;
  };

  void check_tensors(const Request& request, const plan::Binding& binding) const {
    const auto check_memory = [&](const Tensor& tensor, std::string_view role, const std::string& name) {
      if (tensor.count() == 0 || locate(gpu_, tensor, role, name) != Memory::Host) return;
      fail(ErrorKind::InvalidInput,
           "{} {}: enqueue needs device memory, or memory pinned in the primary context, and got pageable memory; "
           "allocate it with the runtime, or call run or submit",
           role, quote(name));
    };
    for (size_t i = 0; i < plan_.inputs.size(); ++i) check_memory(request.inputs[i], "input", plan_.inputs[i].name);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      if (!request.outputs[i]) continue;
      check_output(*request.outputs[i], plan_.outputs[i].name, plan_.outputs[i].dtype, binding.output_shapes[i]);
      check_memory(*request.outputs[i], "output", plan_.outputs[i].name);
    }
  }

  void put_on(CUstream stream, const Schedule& schedule, const Placement& placement, const Request& request,
              const Receipt& receipt) const {
    const plan::Binding& binding = schedule.binding();
    const auto in_arena = [&](const plan::Port& port) { return placement.arena + binding.offsets[port.buffer]; };
    std::byte* const status = placement.arena + binding.status_offset;
    const size_t status_bytes = plan_.checks.empty() ? 0 : sizeof(plan::Status);

    for (size_t i = 0; i < plan_.inputs.size(); ++i) {
      copy_async(in_arena(plan_.inputs[i]), request.inputs[i].data, request.inputs[i].bytes(), stream);
    }
    fill_async(status, 0, status_bytes, stream);
    schedule.run(placement, stream);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      if (const std::optional<Tensor>& output = request.outputs[i])
        copy_async(output->data, in_arena(plan_.outputs[i]), output->bytes(), stream);
    }
    copy_async(receipt.status, status, status_bytes, stream);
  }

  std::shared_ptr<const Program> program_;
  const plan::Plan& plan_;
  Gpu& gpu_;
  std::shared_ptr<const std::vector<ir::IndexCheck>> checks_;
  std::shared_ptr<StreamLanes> stream_lanes_;
  mutable std::atomic<bool> has_enqueued_ = false;
  mutable ScheduleCache schedules_;
};

}  // namespace

std::shared_ptr<const Executable> make_executable(std::shared_ptr<const Program> program,
                                                  std::shared_ptr<StreamLanes> stream_lanes) {
  return std::make_shared<CudaExecutable>(std::move(program), std::move(stream_lanes));
}

}  // namespace lw::cuda
