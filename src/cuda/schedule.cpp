#include "cuda/schedule.h"

#include <algorithm>

#include "base/log.h"

namespace lw::cuda {

Schedule::Schedule(const Program& program, plan::Binding binding, std::vector<Launcher> launchers)
    : program_(program), binding_(std::move(binding)), launchers_(std::move(launchers)) {
  for (const Launcher& launcher : launchers_) {
    if (!launcher.launch) continue;
    ++launches_;
    workspace_bytes_ = std::max(workspace_bytes_, launcher.workspace_bytes);
  }
}

std::unique_ptr<Placement> Schedule::place(std::byte* arena) const {
  const plan::Plan& plan = program_.plan();
  auto placement = std::make_unique<Placement>();
  placement->arena = arena;
  placement->buffers = program_.weights().addresses();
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

bool Schedule::capture(Placement& placement, std::shared_ptr<const void> permit) const {
  const std::unique_lock right = program_.gpu().try_to_capture();
  if (!right || placement.graph != nullptr || launches_ == 0) return true;

  const Driver& api = driver();
  const Stream stream = create_stream(program_.gpu());
  check(api.cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED), "capture a graph");
  bool is_whole = true;
  try {
    issue(placement, stream.get());
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());
    is_whole = false;
  }
  CUgraph captured = nullptr;
  if (api.cuStreamEndCapture(stream.get(), &captured) != CUDA_SUCCESS) return false;
  const Graph graph(captured, {&program_.gpu()});
  CUgraphExec instance = nullptr;
  if (!is_whole || api.cuGraphInstantiateWithFlags(&instance, captured, 0) != CUDA_SUCCESS) return false;
  placement.graph_permit = std::move(permit);
  placement.graph_owner = {instance, {&program_.gpu()}};
  placement.graph = instance;
  return true;
}

}  // namespace lw::cuda
