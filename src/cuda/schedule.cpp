#include "cuda/schedule.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "cuda/callers_graph.h"
#include "cuda/libraries.h"

namespace lw::cuda {

namespace {

// Between library calls, fewer kernels than this are launched one by one: each can then start early, as the first of
// a graph cannot.
constexpr size_t kLeastStepsBetweenLibraries = 8;

// Pointing a node at another address takes as long as copying this much. One kernel copies many small tensors, and its
// launch takes as long as a few such updates.
constexpr size_t kBytesWorthAnUpdate = size_t{512} * 1024;
constexpr size_t kUpdatesWorthACopy = 4;

}  // namespace

Schedule::Schedule(const Program& program, plan::Binding binding, std::vector<Launcher> launchers)
    : program_(program), binding_(std::move(binding)), launchers_(std::move(launchers)) {
  for (size_t step = 0; step < launchers_.size(); ++step) {
    const Launcher& launcher = launchers_[step];
    if (!launcher.launch) continue;
    const bool is_library = is_library_candidate(launcher.name);
    if (segments_.empty() || segments_.back().is_graph == is_library) segments_.push_back({.is_graph = !is_library});
    segments_.back().steps.push_back(step);
    calls_library_ = calls_library_ || is_library;
    if (launcher.handle_mutex != nullptr) handle_mutex_ = launcher.handle_mutex;
  }

  divide_workspace();
  const plan::Plan& plan = program_.plan();
  for (size_t number = 0; number < segments_.size(); ++number) {
    Segment& segment = segments_[number];
    if (calls_library_ && segment.steps.size() < kLeastStepsBetweenLibraries) segment.is_graph = false;
    for (size_t index = 0; segment.is_graph && index < segment.steps.size(); ++index) {
      const plan::Step& step = plan.steps[segment.steps[index]];
      std::vector<plan::BufferId> named = step.reads();
      named.push_back(step.output());
      for (const plan::BufferId id : named) {
        const plan::BufferKind kind = plan.buffers[id].kind;
        if (kind != plan::BufferKind::Input && kind != plan::BufferKind::Output) continue;
        nodes_at_ports_[id].push_back({number, index});
        ++port_uses_;
      }
    }
  }
}

// Branches of a graph run side by side, so each has a part. A library's call runs alone, and may take it all.
void Schedule::divide_workspace() {
  std::array<size_t, plan::kMostBranches + 1> starts{};
  const auto has_a_part = [](const Launcher& launcher) {
    return launcher.workspace_bytes > 0 && !is_library_candidate(launcher.name);
  };
  for (size_t step = 0; step < launchers_.size(); ++step) {
    size_t& bytes = has_a_part(launchers_[step]) ? starts.at(binding_.branches[step] + 1) : workspace_bytes_;
    if (launchers_[step].workspace_bytes > 0)
      bytes = std::max(bytes, plan::aligned_size(launchers_[step].workspace_bytes));
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  workspace_bytes_ = std::max(workspace_bytes_, starts.back());
  for (size_t step = 0; step < launchers_.size(); ++step) {
    if (!has_a_part(launchers_[step])) continue;
    launchers_[step].launch = [launch = std::move(launchers_[step].launch),
                               start = starts.at(binding_.branches[step])](Launch where) {
      where.workspace = static_cast<std::byte*>(where.workspace) + start;
      launch(where);
    };
  }
}

bool Schedule::gains_in_place(plan::BufferId port, size_t bytes) const {
  if (program_.checks_memory()) return false;
  const auto found = nodes_at_ports_.find(port);
  return port_uses_ <= kUpdatesWorthACopy || found == nodes_at_ports_.end() ||
         bytes >= found->second.size() * kBytesWorthAnUpdate;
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
  std::unique_ptr<Placement>& placement = placements_[&arena];
  if (!placement || placement->arena != arena.base()) placement = place(arena.base());
  return *placement;
}

Launch Schedule::launch_in(const Placement& placement, std::span<void* const> buffers, CUstream stream) const {
  auto* const status = reinterpret_cast<plan::Status*>(placement.arena + binding_.status_offset);
  return {{binding_.sizes, buffers, status}, placement.arena + binding_.arena_bytes, stream};
}

void Schedule::run(Placement& placement, std::span<void* const> buffers, CUstream stream) const {
  const plan::Plan& plan = program_.plan();
  const auto bytes_of = [&](plan::BufferId id) { return plan.bytes_of(id, binding_.sizes); };
  for (plan::BufferId id = 0; id < std::ssize(placement.separate); ++id) {
    if (plan.buffers[id].kind == plan::BufferKind::Input) {
      copy_async(buffers[id], placement.arena + binding_.offsets[id], bytes_of(id), stream);
    } else if (placement.separate[id]) {
      fill_async(buffers[id], 0xFF, bytes_of(id), stream);  // NaN in every float type
    }
  }

  // A lone step is launched as quickly as its node is updated.
  const bool uses_graphs =
      placement.has_graphs && (launchers_.size() > 1 || std::ranges::equal(buffers, placement.buffers));
  Launch launch = launch_in(placement, buffers, stream);
  if (uses_graphs) update_graphs(placement, launch);
  launch.follows_kernel = true;  // perhaps one of the caller's
  for (size_t number = 0; number < segments_.size(); ++number) {
    if (uses_graphs && segments_[number].is_graph) {
      placement.graphs[number]->launch(stream);
      launch.follows_kernel = false;
      continue;
    }
    for (const size_t step : segments_[number].steps) {
      launchers_[step].launch(launch);
      launch.follows_kernel = true;
    }
  }

  if (placement.separate.empty()) return;
  for (const plan::Port& output : plan.outputs)
    copy_async(placement.arena + binding_.offsets[output.buffer], buffers[output.buffer], bytes_of(output.buffer),
               stream);
}

void Schedule::update_graphs(Placement& placement, const Launch& launch) const {
  std::vector<Position> stale;
  for (const auto& [port, positions] : nodes_at_ports_) {
    if (placement.buffers_in_graphs[port] == launch.frame.buffers[port]) continue;
    placement.buffers_in_graphs[port] = nullptr;  // in case that an update fails
    stale.insert(stale.end(), positions.begin(), positions.end());
  }
  if (stale.empty()) return;
  std::ranges::sort(stale);
  stale.erase(std::unique(stale.begin(), stale.end()), stale.end());
  for (const auto& [number, index] : stale)
    placement.graphs[number]->update(index, launchers_[segments_[number].steps[index]], launch);
  std::ranges::copy(launch.frame.buffers, placement.buffers_in_graphs.begin());
}

// Nothing tells when that capture ends, so cuDNN's handle joins a shorter one inside it.
void Schedule::add_to_capture(Placement& placement, std::span<void* const> buffers, CUstream stream) const {
  if (handle_mutex_ == nullptr) return run(placement, buffers, stream);
  const std::lock_guard handle(*handle_mutex_);
  capture_as_child(program_.gpu(), stream, [&](CUstream inner) { run(placement, buffers, inner); });
}

bool Schedule::build_graphs(Placement& placement, DriverMemory& memory) const {
  if (placement.has_builder) return true;
  std::vector<std::shared_ptr<const void>> permits;
  for (const Segment& segment : segments_) {
    if (segment.is_graph && !permits.emplace_back(memory.permit_graph(segment.steps.size()))) return false;
  }
  if (placement.has_builder.exchange(true) || permits.empty()) return true;

  try {
    const DriverMemory::Watch watch(memory);
    std::vector<std::optional<KernelGraph>> graphs(segments_.size());
    for (size_t number = 0; number < segments_.size(); ++number) {
      const auto& [steps, is_graph] = segments_[number];
      if (!is_graph) continue;
      std::vector<const Launcher*> launchers(steps.size());
      std::ranges::transform(steps, launchers.begin(), [&](size_t step) { return &launchers_[step]; });
      graphs[number].emplace(program_.gpu(), program_.target().has_dependent_launch(), launchers,
                             plan::find_edges(program_.plan(), binding_, steps),
                             launch_in(placement, placement.buffers, nullptr));
    }
    placement.buffers_in_graphs = placement.buffers;
    placement.graphs = std::move(graphs);
    placement.graph_permits = std::move(permits);
    placement.has_graphs = true;
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());  // the steps run without
  }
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
