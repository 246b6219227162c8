#include "cuda/device_loop.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/log.h"
#include "device/device.h"

namespace lw::cuda {
namespace {

using kernels::LoopState;

size_t most_moves(const plan::Plan& plan) {
  return std::min<size_t>(plan.inputs.size() + plan.outputs.size(), LoopState::kMostMoves);
}

// It follows the plan's own part of the arena.
LoopState* state_in(const Schedule& schedule, const Placement& placement) {
  return reinterpret_cast<LoopState*>(placement.arena + plan::aligned_size(schedule.arena_bytes()));
}

unsigned blocks_for_each_move(const Schedule& schedule) {
  constexpr int64_t kBytesForABlock = 8192;
  constexpr int64_t kMostBlocks = 128;
  const plan::Plan& plan = schedule.program().plan();
  size_t largest = 1;
  for (const plan::Port& port : plan.outputs)
    largest = std::max(largest, plan.bytes_of(port.buffer, schedule.binding().sizes));
  return static_cast<unsigned>(std::min(divide_up(static_cast<int64_t>(largest), kBytesForABlock), kMostBlocks));
}

}  // namespace

bool can_loop(const Program& program, const Rounds& rounds) {
  return driver().create_condition != nullptr && !program.checks_memory() &&
         rounds.carried.size() + rounds.scanned.size() + rounds.stacked.size() <= most_moves(program.plan());
}

size_t loop_arena_bytes(const Schedule& schedule) {
  return plan::aligned_size(schedule.arena_bytes()) + sizeof(LoopState);
}

bool build_loop(const Schedule& schedule, Placement& placement, DriverMemory& memory) {
  constexpr int kThreads = 256;
  if (placement.loop_permit) return placement.loop.has_value();
  const Program& program = schedule.program();
  std::vector<size_t> steps;
  std::vector<const Launcher*> launchers;
  for (size_t step = 0; step < schedule.launchers().size(); ++step) {
    if (!schedule.launchers()[step].launch) continue;
    steps.push_back(step);
    launchers.push_back(&schedule.launchers()[step]);
  }
  placement.loop_permit = memory.permit_graph(steps.size() + 2);
  if (!placement.loop_permit) return false;

  try {
    const DriverMemory::Watch watch(memory);
    const unsigned for_each = blocks_for_each_move(schedule);
    const KernelGraph::NextRound next{program.gpu().next_round_kernel(),
                                      {static_cast<int64_t>(most_moves(program.plan()) * for_each) + 1, kThreads},
                                      state_in(schedule, placement),
                                      for_each};
    placement.loop.emplace(program.gpu(), program.target().has_dependent_launch(), launchers,
                           plan::find_edges(program.plan(), schedule.binding(), steps),
                           schedule.launch_in(placement, placement.buffers, nullptr), next);
  } catch (const Error& error) {
    log(LogLevel::Debug, error.what());  // the host runs the rounds
  }
  return placement.loop.has_value();
}

void launch_loop(const Schedule& schedule, const Placement& placement, const Rounds& rounds,
                 kernels::LoopProgress* progress, CUstream stream) {
  const plan::Plan& plan = schedule.program().plan();
  const auto address = [&](const plan::Port& port) { return static_cast<char*>(placement.buffers[port.buffer]); };
  const auto bytes = [&](const plan::Port& port) { return plan.bytes_of(port.buffer, schedule.binding().sizes); };

  LoopState state{.round = rounds.first, .end = rounds.end, .progress = progress};
  if (rounds.counter) state.counter = reinterpret_cast<long long*>(address(plan.inputs[*rounds.counter]));
  if (rounds.condition) state.condition = address(plan.outputs[*rounds.condition]);
  if (!plan.checks.empty())
    state.failed_check = reinterpret_cast<long long*>(placement.arena + schedule.binding().status_offset);
  for (const auto& [output, input] : rounds.carried) {
    state.moves[state.count++] = {.to = address(plan.inputs[input]),
                                  .from = address(plan.outputs[output]),
                                  .width = bytes(plan.inputs[input]),
                                  .height = 1};
  }
  for (const auto& [port, start, step, height, pitch] : rounds.scanned) {
    const size_t width = bytes(plan.inputs[port]) / height;
    state.moves[state.count++] = {
        address(plan.inputs[port]), reinterpret_cast<char*>(start), 0, step, width, height, width, pitch, 1};
  }
  for (const auto& [port, start, step, height, pitch] : rounds.stacked) {
    const size_t width = bytes(plan.outputs[port]) / height;
    state.moves[state.count++] = {
        reinterpret_cast<char*>(start), address(plan.outputs[port]), step, 0, width, height, pitch, width, 0};
  }

  // A copy from pageable memory has read its source by the time that the call returns.
  copy_async(state_in(schedule, placement), &state, sizeof(state), stream);
  placement.loop.value().launch(stream);
}

void follow_loop(const Ticket& ticket, const std::function<bool()>& should_stop, kernels::LoopProgress& progress) {
  using namespace std::chrono_literals;
  constexpr auto kSpinning = 1ms;
  // Whoever synchronises the device, or frees its memory, waits for a pause.
  constexpr auto kLongestStretch = 50ms;
  const auto start = std::chrono::steady_clock::now();
  while (!ticket.ready()) {
    const auto elapsed = std::chrono::steady_clock::now() - start;
    if (elapsed > kLongestStretch || should_stop()) {
      progress.should_stop = 1;
      return;
    }
    if (elapsed > kSpinning) std::this_thread::sleep_for(20us);
  }
}

}  // namespace lw::cuda
