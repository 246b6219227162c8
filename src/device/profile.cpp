#include "device/profile.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "plan/cost.h"
#include "plan/describe.h"

namespace lw {

struct Profiler::Notes {
  struct Runs {
    size_t requests = 0;
    size_t fullest_batch = 0;
    std::vector<ProfiledStep> steps;  // described at once, since a variant of a stage may be dropped
    StepTimer timer;
  };

  std::atomic<bool> is_on = false;
  std::mutex mutex;  // guards `runs`
  std::map<const plan::Plan*, std::map<plan::Sizes, Runs>> runs;
};

// Never destroyed, since requests may run in static destructors.
Profiler::Notes& Profiler::all_notes() {
  static Notes& notes = *new Notes;
  return notes;
}

Profiler::Profiler() : notes_(all_notes()) { notes_.is_on = true; }

Profiler::~Profiler() {
  notes_.is_on = false;
  const std::lock_guard lock(notes_.mutex);
  notes_.runs.clear();
}

bool Profiler::is_on() { return all_notes().is_on.load(std::memory_order_relaxed); }

void Profiler::note(const plan::Plan& plan, const plan::Sizes& sizes, std::span<const Tensor> tables, size_t requests,
                    StepTimer timer) {
  Notes& notes = all_notes();
  const std::lock_guard lock(notes.mutex);
  Notes::Runs& runs = notes.runs[&plan][sizes];
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const plan::Step& step = plan.steps[i];
    const bool is_new = i == runs.steps.size();
    if (is_new) runs.steps.push_back({step.origin, plan::summarise_at(plan, step, sizes)});
    if (!is_new && (tables.empty() || !std::holds_alternative<plan::Attention>(step.work))) continue;
    const plan::Cost cost = plan::cost_of(plan, step, sizes, tables);
    runs.steps[i].flops = cost.flops;
    runs.steps[i].bytes = cost.bytes;
  }
  runs.requests += requests;
  runs.fullest_batch = std::max(runs.fullest_batch, requests);
  runs.timer = std::move(timer);
}

std::vector<ProfiledStep> Profiler::time_steps() const {
  const std::lock_guard lock(notes_.mutex);
  std::vector<ProfiledStep> steps;
  for (const auto& [plan, by_sizes] : notes_.runs) {
    size_t requests = 0;
    for (const auto& entry : by_sizes) requests += entry.second.requests;
    const Notes::Runs& runs =
        std::ranges::max_element(by_sizes, {}, [](const auto& entry) { return entry.second.requests; })->second;
    const std::vector<StepTime> times = runs.timer();
    for (size_t i = 0; i < times.size(); ++i) {
      if (times[i].kernel.empty()) continue;
      ProfiledStep& step = steps.emplace_back(runs.steps[i]);
      step.time = times[i];
      step.batch = runs.fullest_batch;
      step.requests = requests;
    }
  }
  return steps;
}

}  // namespace lw
