#include "cuda/executable.h"

#include "base/host_copy.h"
#include "cuda/callers_graph.h"
#include "cuda/run_lane.h"
#include "cuda/schedule_cache.h"
#include "cuda/step_times.h"
#include "device/widening.h"

namespace lw::cuda {
namespace {

// A smaller tensor is better off sharing one copy with its neighbours than having a pinned block of its own.
constexpr size_t kLeastOwnBlockBytes = size_t{128} * 1024;

// It holds no weights, so that keeping a ticket keeps no model in memory.
class StreamTicket final : public Ticket {
 public:
  StreamTicket(const Gpu& gpu, std::shared_ptr<Receipt> receipt,
               std::shared_ptr<const std::vector<ir::IndexCheck>> checks, Sizes sizes, bool calls_library)
      : gpu_(gpu),
        receipt_(std::move(receipt)),
        checks_(std::move(checks)),
        sizes_(std::move(sizes)),
        calls_library_(calls_library) {}

  bool ready() const override {
    const Gpu::Scope scope(gpu_);
    return is_complete(receipt_->done);
  }

  void wait() const override {
    const Gpu::Scope scope(gpu_);
    check(driver().cuEventSynchronize(receipt_->done.get()), "finish work on the GPU");
    throw_if_failed(*checks_, sizes_, *receipt_->status, calls_library_);
  }

 private:
  const Gpu& gpu_;
  std::shared_ptr<Receipt> receipt_;
  std::shared_ptr<const std::vector<ir::IndexCheck>> checks_;
  Sizes sizes_;
  bool calls_library_;
};

class CudaExecutable final : public PlannedExecutable {
 public:
  CudaExecutable(std::shared_ptr<const Program> program, std::shared_ptr<Commons> commons)
      : commons_(std::move(commons)),
        program_(std::move(program)),
        plan_(program_->plan()),
        gpu_(program_->gpu()),
        checks_(std::make_shared<const std::vector<ir::IndexCheck>>(plan_.checks)),
        schedules_(*program_, *commons_) {
    if (const Program* packed = program_->packed())
      packed_schedules_ = std::make_unique<ScheduleCache>(*packed, *commons_);
  }

  ~CudaExecutable() override {
    const Gpu::Scope scope(gpu_);
    if (has_enqueued_) commons_->stream_lanes->drain();
  }

  const plan::Plan& plan() const override { return plan_; }

  std::shared_ptr<const PlannedExecutable> with_plan(plan::Plan plan) const override {
    const Gpu::Scope scope(gpu_);
    const DriverMemory::Watch watch(*commons_->driver_memory);
    return std::make_shared<CudaExecutable>(std::make_shared<const Program>(*program_, std::move(plan)), commons_);
  }

  void stage(Request& request) const override {
    for (Tensor& input : request.inputs) {
      if (input.memory != Memory::Host || input.bytes() < kLeastOwnBlockBytes) continue;
      const PinnedPool::Block block = commons_->pinned->try_take_for_staging(input.bytes());
      if (!block) continue;
      const trace::Span span = span_of(trace::Kind::Stage);
      copy_in_pieces(block.get(), static_cast<const std::byte*>(input.data), input.bytes());
      input.data = block.get();
      input.owner = block;
      input.memory = Memory::Pinned;
    }
  }

  void warm(const Request& like, int64_t rows) const override {
    const Gpu::Scope scope(gpu_);
    const std::shared_ptr<const plan::Binding> binding = bind(like, rows);
    std::vector<std::shared_ptr<Arena>> arenas = commons_->first_arenas;
    if (binding->sizes == bind(like)->sizes)
      std::ranges::copy(commons_->stream_lanes->arenas(), std::back_inserter(arenas));
    schedules_.warm(*binding, !like.deterministic, arenas);
  }

  void catch_up() const override {
    for (ScheduleCache* schedules : {&schedules_, packed_schedules_.get()}) {
      if (schedules == nullptr || !schedules->has_catching_up()) continue;
      const Gpu::Scope scope(gpu_);
      schedules->catch_up();
    }
  }

  void run(Lane& any_lane, const Batch& batch) const override {
    const Gpu::Scope scope(gpu_);
    auto& lane = dynamic_cast<RunLane&>(any_lane);
    const Layout layout = lay_out(batch);
    const std::shared_ptr<const Program> program(program_, layout.is_packed() ? program_->packed() : program_.get());
    ScheduleCache& schedules = layout.is_packed() ? *packed_schedules_ : schedules_;
    const ScheduleCache::Use use = use_in(schedules, *lane.arena(), *layout.binding, *batch.requests[0]);
    const Placement& placement = schedules.place(use, lane.arena(), batch.caller_waits);
    for (Request* request : batch.requests) allocate_outputs(*request, layout);
    lane.run(program->plan(), *use.schedule, placement, batch, layout.tables);
    if (Profiler::is_on()) {
      Profiler::note(program->plan(), layout.binding->sizes, layout.tables, batch.requests.size(),
                     step_timer(program, use.schedule, layout.tables, commons_->budget));
    }
  }

  std::shared_ptr<Ticket> enqueue(void* callers_stream, const Request& request) const override {
    auto* const stream = static_cast<CUstream>(callers_stream);
    check_context_of(stream, gpu_);
    const trace::Span span = span_of(trace::Kind::Enqueue);
    const Gpu::Scope scope(gpu_);
    const std::shared_ptr<const plan::Binding> binding = bind(request);
    check_tensors(request, *binding);
    const std::shared_ptr<Receipt> receipt = commons_->stream_lanes->take_receipt();
    const auto describe = [&] { return describe_run(program_->name(), request); };

    bool calls_library = false;
    if (CUgraph graph = graph_under_capture(stream)) {
      if (plan_.random_key) {
        fail(ErrorKind::Unsupported,
             "{} draws random numbers, which a captured graph would repeat; enqueue it outside the capture",
             program_->name());
      }
      free_what_graphs_released();
      const std::shared_ptr<const Schedule> schedule = schedules_.use(*binding, !request.deterministic).schedule;
      const auto kept = std::make_shared<Captured>(
          Captured{program_, schedule, receipt,
                   allocate_charged(gpu_, *commons_->budget, Use::Tensors, schedule->arena_bytes(), describe)});
      kept->placement = schedule->place(kept->arena.get());
      keep_alive_with(graph, kept);
      calls_library = schedule->calls_library();
      put_on(stream, *schedule, *kept->placement, request, *receipt, &Schedule::add_to_capture);
    } else {
      has_enqueued_ = true;
      commons_->stream_lanes->with_arena(
          stream, binding->arena_bytes, describe, [&](const std::shared_ptr<Arena>& arena) {
            const ScheduleCache::Use use = use_in(schedules_, *arena, *binding, request);
            calls_library = use.schedule->calls_library();
            put_on(stream, *use.schedule, schedules_.place(use, arena, true), request, *receipt, &Schedule::run);
            check(driver().cuEventRecord(receipt->done.get(), stream), "record an event");
          });
    }
    return std::make_shared<StreamTicket>(gpu_, receipt, checks_, binding->sizes, calls_library);
  }

 private:
  // All that the nodes added to a caller's graph point to.
  struct Captured {
    std::shared_ptr<const Program> program;
    std::shared_ptr<const Schedule> schedule;
    std::shared_ptr<Receipt> receipt;
    std::shared_ptr<std::byte> arena;
    std::unique_ptr<Placement> placement;
  };

  trace::Span span_of(trace::Kind kind) const {
    return {kind, [&] { return trace::Subject{text("cuda:{}", gpu_.ordinal), program_->name()}; }};
  }

  // The first tier needs no workspace, so it serves where the budget has no room for a library's.
  static ScheduleCache::Use use_in(ScheduleCache& schedules, Arena& arena, const plan::Binding& binding,
                                   const Request& request) {
    ensure(arena.bytes() >= binding.arena_bytes, "an arena has been grown for its batch");
    ScheduleCache::Use use = schedules.use(binding, !request.deterministic);
    return arena.try_grow(use.schedule->arena_bytes()) ? use : schedules.use(binding, false);
  }

  // A large output comes down straight into the memory that the caller gets.
  void allocate_outputs(Request& request, const Layout& layout) const {
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      if (request.outputs[i]) continue;
      Tensor output{plan_.outputs[i].dtype, output_shape(layout, request, i)};
      const PinnedPool::Block block =
          output.bytes() < kLeastOwnBlockBytes ? nullptr : commons_->pinned->try_take_for_output(output.bytes());
      if (block) {
        request.outputs[i] = {output.dtype, std::move(output.shape), block.get(), block, Memory::Pinned};
      } else {
        request.outputs[i] = Tensor::allocate(output.dtype, std::move(output.shape));
      }
    }
  }

  void check_tensors(const Request& request, const plan::Binding& binding) const {
    for (size_t i = 0; i < plan_.inputs.size(); ++i)
      check_not_pageable(request.inputs[i], "input", plan_.inputs[i].name);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      if (!request.outputs[i]) continue;
      check_output(*request.outputs[i], plan_.outputs[i].name, plan_.outputs[i].dtype, binding.output_shapes[i]);
      check_not_pageable(*request.outputs[i], "output", plan_.outputs[i].name);
    }
  }

  void put_on(CUstream stream, const Schedule& schedule, const Placement& placement, const Request& request,
              const Receipt& receipt, decltype(&Schedule::run) run_steps) const {
    const plan::Binding& binding = schedule.binding();
    const auto in_arena = [&](const plan::Port& port) { return placement.arena + binding.offsets[port.buffer]; };
    std::byte* const status = placement.arena + binding.status_offset;
    const size_t status_bytes = plan::status_bytes(plan_);

    for (size_t i = 0; i < plan_.inputs.size(); ++i) {
      copy_async(in_arena(plan_.inputs[i]), request.inputs[i].data, request.inputs[i].bytes(), stream);
    }
    // A copy from pageable memory has read its source by the time the call returns.
    if (plan_.random_key)
      copy_async(placement.arena + binding.offsets[*plan_.random_key], &request.random_key, sizeof(RandomKey), stream);
    fill_async(status, 0, status_bytes, stream);
    (schedule.*run_steps)(placement, stream);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      if (const std::optional<Tensor>& output = request.outputs[i])
        copy_async(output->data, in_arena(plan_.outputs[i]), output->bytes(), stream);
    }
    copy_async(receipt.status, status, status_bytes, stream);
  }

  std::shared_ptr<Commons> commons_;
  std::shared_ptr<const Program> program_;
  const plan::Plan& plan_;
  Gpu& gpu_;
  std::shared_ptr<const std::vector<ir::IndexCheck>> checks_;
  mutable std::atomic<bool> has_enqueued_ = false;
  mutable ScheduleCache schedules_;
  std::unique_ptr<ScheduleCache> packed_schedules_;
};

}  // namespace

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

void check_not_pageable(const Tensor& tensor, std::string_view role, const std::string& name) {
  if (tensor.count() == 0 || tensor.memory != Memory::Host) return;
  fail(ErrorKind::InvalidInput,
       "{} {}: enqueue needs device memory, or memory pinned in the primary context, and got pageable memory; "
       "allocate it with the runtime, or call run or submit",
       role, quote(name));
}

std::shared_ptr<const Executable> make_executable(std::shared_ptr<const Program> program,
                                                  std::shared_ptr<Commons> commons) {
  return widen_on_overflow(std::make_shared<CudaExecutable>(std::move(program), std::move(commons)));
}

}  // namespace lw::cuda
