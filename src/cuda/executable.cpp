#include "cuda/executable.h"

#include "base/host_copy.h"
#include "cuda/callers_graph.h"
#include "cuda/device_loop.h"
#include "cuda/run_lane.h"
#include "cuda/schedule_cache.h"
#include "cuda/step_times.h"

namespace lw::cuda {
namespace {

// A smaller tensor is better off sharing one copy with its neighbours than having a pinned block of its own.
constexpr size_t kLeastOwnBlockBytes = size_t{128} * 1024;

// It holds no weights, so that keeping a ticket keeps no model in memory.
class StreamTicket final : public Ticket {
 public:
  StreamTicket(const Gpu& gpu, std::shared_ptr<Completion> completion,
               std::shared_ptr<const std::vector<ir::IndexCheck>> checks, Sizes sizes, bool calls_library)
      : gpu_(gpu),
        completion_(std::move(completion)),
        checks_(std::move(checks)),
        sizes_(std::move(sizes)),
        calls_library_(calls_library) {}

  bool ready() const override {
    const Gpu::Scope scope(gpu_);
    return is_complete(completion_->done);
  }

  void wait() const override {
    const Gpu::Scope scope(gpu_);
    check(driver().cuEventSynchronize(completion_->done.get()), "finish work on the GPU");
    throw_if_failed(*checks_, sizes_, *completion_->status, calls_library_);
  }

 private:
  const Gpu& gpu_;
  std::shared_ptr<Completion> completion_;
  std::shared_ptr<const std::vector<ir::IndexCheck>> checks_;
  Sizes sizes_;
  bool calls_library_;
};

class CudaExecutable final : public PlannedExecutable {
 public:
  CudaExecutable(std::shared_ptr<const Program> program, std::shared_ptr<SharedResources> shared)
      : shared_(std::move(shared)),
        program_(std::move(program)),
        plan_(program_->plan()),
        gpu_(program_->gpu()),
        checks_(std::make_shared<const std::vector<ir::IndexCheck>>(plan_.checks)),
        schedules_(*program_, *shared_) {
    gpu_.copy_kernel();  // not at the first request
  }

  ~CudaExecutable() override {
    const Gpu::Scope scope(gpu_);
    if (has_enqueued_) shared_->stream_lanes->drain();
  }

  const plan::Plan& plan() const override { return plan_; }

  std::shared_ptr<const PlannedExecutable> with_plan(plan::Plan plan) const override {
    const Gpu::Scope scope(gpu_);
    const DriverMemory::Watch watch(*shared_->driver_memory);
    return std::make_shared<CudaExecutable>(std::make_shared<const Program>(*program_, std::move(plan)), shared_);
  }

  void stage(Request& request) const override {
    for (Tensor& input : request.inputs) {
      if (input.memory != Memory::Host || input.bytes() < kLeastOwnBlockBytes) continue;
      const PinnedPool::Block block = shared_->pinned->try_take_for_staging(input.bytes());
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
    std::vector<std::shared_ptr<Arena>> arenas = shared_->first_arenas;
    if (binding->sizes == bind(like)->sizes)
      std::ranges::copy(shared_->stream_lanes->arenas(), std::back_inserter(arenas));
    schedules_.warm(*binding, !like.deterministic, arenas);
  }

  WeightHold hold_weights(const Batch& /*batch*/, size_t lane_bytes) const override {
    return program_->weights().hold(lane_bytes);
  }

  void run(Lane& any_lane, const Batch& batch) const override {
    const Gpu::Scope scope(gpu_);
    auto& lane = dynamic_cast<RunLane&>(any_lane);
    const std::shared_ptr<const plan::Binding> binding = bind(batch);
    const ScheduleCache::Use use = use_in(*lane.arena(), *binding, *batch.requests[0]);
    Placement& placement = schedules_.place(use, *lane.arena());
    allocate_outputs(*binding, batch);
    lane.run(*use.schedule, placement, batch, &turns_);
    if (Profiler::is_on()) {
      Profiler::note(plan_, binding->sizes, batch.tables, batch.requests.size(),
                     step_timer(program_, use.schedule, {batch.tables.begin(), batch.tables.end()}, shared_->budget));
    }
  }

  // A large output comes down straight into the memory that the caller gets.
  Tensor allocate_output(DType dtype, const Shape& shape) const override {
    const size_t bytes = Tensor{dtype, shape}.bytes();
    const PinnedPool::Block block = bytes < kLeastOwnBlockBytes ? nullptr : shared_->pinned->try_take_for_output(bytes);
    return block ? Tensor{dtype, shape, block.get(), block, Memory::Pinned} : Tensor::allocate(dtype, shape);
  }

  std::shared_ptr<Ticket> enqueue(void* callers_stream, const Request& request) const override {
    auto* const stream = static_cast<CUstream>(callers_stream);
    check_context_of(stream, gpu_);
    const trace::Span span = span_of(trace::Kind::Enqueue);
    const Gpu::Scope scope(gpu_);
    const std::shared_ptr<const plan::Binding> binding = bind(request);
    check_outputs(request, *binding);
    const std::shared_ptr<Completion> completion = shared_->stream_lanes->take_completion();
    const auto describe = [&] { return describe_run(program_->name(), request); };

    bool calls_library = false;
    WeightHold hold = program_->weights().hold(binding->arena_bytes);
    if (CUgraph graph = graph_under_capture(stream)) {
      if (plan_.random_key) {
        fail(ErrorKind::Unsupported,
             "{} draws random numbers, which a captured graph would repeat; enqueue it outside the capture",
             program_->name());
      }
      hold.keep_for_good();
      free_what_graphs_released();
      const std::shared_ptr<const Schedule> schedule = schedules_.use(*binding, !request.deterministic).schedule;
      const auto kept = std::make_shared<Captured>(
          Captured{program_, std::move(hold), schedule, completion,
                   allocate_charged(gpu_, *shared_->budget, Use::Tensors, schedule->arena_bytes(), describe)});
      kept->placement = schedule->place(kept->arena.get());
      keep_alive_with(graph, kept);
      calls_library = schedule->calls_library();
      put_on(stream, *schedule, *kept->placement, request, *completion, &Schedule::add_to_capture);
    } else {
      has_enqueued_ = true;
      shared_->stream_lanes->with_arena(
          stream, binding->arena_bytes, describe, [&](const std::shared_ptr<Arena>& arena) {
            const ScheduleCache::Use use = use_in(*arena, *binding, request);
            calls_library = use.schedule->calls_library();
            put_on(stream, *use.schedule, schedules_.place(use, *arena), request, *completion, &Schedule::run);
            check(driver().cuEventRecord(completion->done.get(), stream), "record an event");
          });
      extend_to(completion, std::move(hold));
    }
    return std::make_shared<StreamTicket>(gpu_, completion, checks_, binding->sizes, calls_library);
  }

  std::optional<RoundsRun> enqueue_rounds(void* any_stream, const Request& request,
                                          const Rounds& rounds) const override {
    auto* const stream = static_cast<CUstream>(any_stream);
    const Gpu::Scope scope(gpu_);
    const std::shared_ptr<const plan::Binding> binding = bind(request);
    if (shared_->graphs != Graphs::On || !suits_device(rounds, *binding) || !can_loop(*program_, rounds) ||
        graph_under_capture(stream) != nullptr)
      return std::nullopt;
    const PinnedPool::Block block =
        rounds.should_stop ? shared_->pinned->try_take_for_staging(sizeof(kernels::LoopProgress)) : nullptr;
    if (rounds.should_stop && !block) return std::nullopt;
    auto* const progress = block ? new (block.get()) kernels::LoopProgress{} : nullptr;

    std::shared_ptr<const Schedule> schedule = schedules_.use(*binding, !request.deterministic).schedule;
    if (schedule->calls_library()) schedule = schedules_.use(*binding, false).schedule;
    const std::shared_ptr<Completion> completion = shared_->stream_lanes->take_completion();
    bool is_launched = false;
    const auto launch = [&](const std::shared_ptr<Arena>& arena) {
      const trace::Span span = span_of(trace::Kind::Enqueue);
      Placement& placement = schedule->placement_in(*arena);
      if (!build_loop(*schedule, placement, *shared_->driver_memory)) return;
      const Transfers transfers = transfers_of(*schedule, placement, request, *completion);
      transfers.upload(gpu_, stream);
      launch_loop(*schedule, placement, rounds, progress, stream);
      transfers.download(gpu_, stream);
      check(driver().cuEventRecord(completion->done.get(), stream), "record an event");
      is_launched = true;
    };
    has_enqueued_ = true;
    WeightHold hold = program_->weights().hold(loop_arena_bytes(*schedule));
    shared_->stream_lanes->with_arena(
        stream, loop_arena_bytes(*schedule), [&] { return describe_run(program_->name(), request); }, launch);
    if (!is_launched) return std::nullopt;
    extend_to(completion, std::move(hold));

    const auto ticket = std::make_shared<StreamTicket>(gpu_, completion, checks_, binding->sizes, false);
    if (progress == nullptr) return RoundsRun{ticket};
    const trace::Span span = span_of(trace::Kind::Wait);
    follow_loop(*ticket, rounds.should_stop, *progress);
    ticket->wait();
    return RoundsRun{ticket, progress->end, progress->goes_on != 0};
  }

 private:
  // All that the nodes added to a caller's graph point to.
  struct Captured {
    std::shared_ptr<const Program> program;
    WeightHold hold;
    std::shared_ptr<const Schedule> schedule;
    std::shared_ptr<Completion> completion;
    std::shared_ptr<std::byte> arena;
    std::unique_ptr<Placement> placement;
  };

  void extend_to(const std::shared_ptr<Completion>& completion, WeightHold hold) const {
    if (!hold) return;
    std::move(hold).extend([&gpu = gpu_, completion] {
      const Gpu::Scope scope(gpu);
      return is_complete(completion->done);
    });
  }

  trace::Span span_of(trace::Kind kind) const {
    return {kind, [&] { return trace::Subject{text("cuda:{}", gpu_.ordinal), program_->name()}; }};
  }

  // The first tier needs no workspace, so it serves where the budget has no room for a library's.
  ScheduleCache::Use use_in(Arena& arena, const plan::Binding& binding, const Request& request) const {
    ensure(arena.bytes() >= binding.arena_bytes, "an arena has been grown for its batch");
    ScheduleCache::Use use = schedules_.use(binding, !request.deterministic);
    return arena.try_grow(use.schedule->arena_bytes()) ? use : schedules_.use(binding, false);
  }

  static Transfers transfers_of(const Schedule& schedule, const Placement& placement, const Request& request,
                                const Completion& completion) {
    Transfers transfers;
    transfers.list(schedule, placement, {std::array{const_cast<Request*>(&request)}}, *completion.status,
                   Memory::Pinned);
    return transfers;
  }

  // A copy from pageable memory, as of the random key, has read its source by the time that the call returns.
  void put_on(CUstream stream, const Schedule& schedule, Placement& placement, const Request& request,
              const Completion& completion, decltype(&Schedule::run) run_steps) const {
    Transfers transfers = transfers_of(schedule, placement, request, completion);
    transfers.leave_in_place(schedule);
    transfers.upload(gpu_, stream);
    (schedule.*run_steps)(placement, transfers.buffers(), stream);
    transfers.download(gpu_, stream);
  }

  std::shared_ptr<SharedResources> shared_;
  std::shared_ptr<const Program> program_;
  const plan::Plan& plan_;
  Gpu& gpu_;
  std::shared_ptr<const std::vector<ir::IndexCheck>> checks_;
  mutable std::atomic<bool> has_enqueued_ = false;
  mutable ComputeTurns turns_;
  mutable ScheduleCache schedules_;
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

std::shared_ptr<const PlannedExecutable> make_executable(std::shared_ptr<const Program> program,
                                                         std::shared_ptr<SharedResources> shared) {
  return std::make_shared<CudaExecutable>(std::move(program), std::move(shared));
}

}  // namespace lw::cuda
