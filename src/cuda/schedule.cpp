#include "cuda/schedule.h"

#include <algorithm>

#include "base/log.h"
#include "cuda/callers_graph.h"
#include "cuda/libraries.h"

namespace lw::cuda {

Schedule::Schedule(const Program& program, plan::Binding binding, std::vector<Launcher> launchers)
    : program_(program), binding_(std::move(binding)), launchers_(std::move(launchers)) {
  for (const Launcher& launcher : launchers_) {
    if (!launcher.launch) continue;
    ++launches_;
    calls_library_ = calls_library_ || is_library_candidate(launcher.name);
    workspace_bytes_ = std::max(workspace_bytes_, launcher.workspace_bytes);
    if (launcher.handle_mutex != nullptr) handle_mutex_ = launcher.handle_mutex;
  }
}

std::unique_ptr<Placement> Schedule::place(std::byte* arena) const {
  const plan::Plan& plan = program_.plan();
  auto placement = std::make_unique<Placement>();
  placement->arena = arena;
  placement->buffers = program_.weights().addresses();
  placement->buffers.resize(plan.buffers.size());
  if (program_.checks_memory()) placement->separate.resize(plan.buffers.size());
  for (plan::BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    if (plan.buffers[id].kind == plan::BufferKind::Constant) continue;
    if (program_.checks_memory())
      placement->separate[id] = allocate_device(program_.gpu(), plan.bytes_of(id, binding_.sizes));
    placement->buffers[id] = program_.checks_memory() ? placement->separate[id].get() : arena + binding_.offsets[id];
  }
  return placement;
}

Placement& Schedule::placement_in(const Arena& arena) const {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Placement>& placement = placements_[arena.base()];
  if (!placement) placement = place(arena.base());
  return *placement;
}

Launch Schedule::launch_in(const Placement& placement, CUstream stream) const {
  auto* const status = reinterpret_cast<plan::Status*>(placement.arena + binding_.status_offset);
  return {{binding_.sizes, placement.buffers, status}, placement.arena + binding_.arena_bytes, stream};
}

void Schedule::issue(const Placement& placement, CUstream stream) const {
  const plan::Plan& plan = program_.plan();
  const auto bytes_of = [&](plan::BufferId id) { return plan.bytes_of(id, binding_.sizes); };
  for (plan::BufferId id = 0; id < std::ssize(placement.separate); ++id) {
    if (plan.buffers[id].kind == plan::BufferKind::Input) {
      copy_async(placement.buffers[id], placement.arena + binding_.offsets[id], bytes_of(id), stream);
    } else if (placement.separate[id]) {
      fill_async(placement.buffers[id], 0xFF, bytes_of(id), stream);  // NaN in every float type
    }
  }

  Launch launch = launch_in(placement, stream);
  for (const Launcher& launcher : launchers_) {
    if (!launcher.launch) continue;
    launcher.launch(launch);
    launch.follows_kernel = true;
  }

  if (placement.separate.empty()) return;
  for (const plan::Port& output : plan.outputs) {
    copy_async(placement.arena + binding_.offsets[output.buffer], placement.buffers[output.buffer],
               bytes_of(output.buffer), stream);
  }
}

void Schedule::run(const Placement& placement, CUstream stream) const {
  if (CUgraphExec graph = placement.graph.load()) {
    check(driver().cuGraphLaunch(graph, stream), "launch a graph");
  } else {
    issue(placement, stream);
  }
}

Graph Schedule::record(const Placement& placement, CUstream idle_stream) const {
  std::unique_lock<std::recursive_mutex> handle;
  if (handle_mutex_ != nullptr) handle = std::unique_lock(*handle_mutex_);
  check(driver().cuStreamBeginCapture(idle_stream, CU_STREAM_CAPTURE_MODE_RELAXED), "capture a graph");
  CUgraph graph = nullptr;
  try {
    issue(placement, idle_stream);
  } catch (...) {
    if (driver().cuStreamEndCapture(idle_stream, &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  check(driver().cuStreamEndCapture(idle_stream, &graph), "capture a graph");
  return {graph, {&program_.gpu()}};
}

// Nothing tells when that capture ends, so cuDNN's handle never joins it.
void Schedule::add_to_capture(const Placement& placement, CUstream stream) const {
  if (handle_mutex_ == nullptr) return issue(placement, stream);
  append_to_capture(stream, record(placement, create_stream(program_.gpu()).get()).get());
}

bool Schedule::capture(Placement& placement, std::shared_ptr<const void> permit) const {
  const std::unique_lock right = program_.gpu().try_to_capture();
  if (!right || placement.graph != nullptr || launches_ == 0) return true;

  const Stream stream = create_stream(program_.gpu());
  CUgraphExec instance = nullptr;
  try {
    const Graph graph = record(placement, stream.get());
    check(driver().cuGraphInstantiateWithFlags(&instance, graph.get(), 0), "capture a graph");
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());
    return false;
  }
  placement.graph_permit = std::move(permit);
  placement.graph_owner = {instance, {&program_.gpu()}};
  placement.graph = instance;
  return true;
}

void throw_if_failed(std::span<const ir::IndexCheck> checks, const Sizes& sizes, const plan::Status& status,
                     bool calls_library) {
  if (calls_library || status.saw_non_finite == 0) return plan::throw_if_failed(checks, sizes, status);
  plan::Status own = status;
  own.saw_non_finite = 0;
  plan::throw_if_failed(checks, sizes, own);
}

}  // namespace lw::cuda
