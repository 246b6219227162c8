#include "cuda/step_times.h"

#include <algorithm>

#include "cuda/bench.h"

namespace lw::cuda {
namespace {

// The least of a few timings, since another process may take the GPU in the middle of one.
double microseconds_of(Bench& bench, const Launcher& launcher) {
  constexpr double kFirstGuess = 200;
  double least = bench.time({launcher}, kFirstGuess).on_gpu;
  for (int again = 0; again < 2; ++again) least = std::min(least, bench.time({launcher}, std::max(least, 1.0)).on_gpu);
  return least;
}

}  // namespace

StepTimer step_timer(std::shared_ptr<const Program> program, std::shared_ptr<const Schedule> schedule,
                     std::vector<Tensor> tables, std::shared_ptr<Budget> budget) {
  // A schedule refers to its program, so it must go first.
  return [kept = std::pair(std::move(program), std::move(schedule)), tables = std::move(tables),
          budget = std::move(budget)] {
    const auto& [program, schedule] = kept;
    const std::lock_guard one_at_a_time(program->gpu().tuning);
    const Gpu::Scope scope(program->gpu());
    const WeightHold hold = program->weights().hold();
    Bench bench(*program, schedule->binding(), budget);
    const std::vector<Launcher>& launchers = schedule->launchers();
    std::vector<StepTime> times(launchers.size());
    for (size_t step = 0; step < launchers.size(); ++step) {
      if (!launchers[step].launch) continue;
      bench.expect(step, launchers[step], tables);
      times[step] = {launchers[step].name, microseconds_of(bench, launchers[step])};
    }
    return times;
  };
}

}  // namespace lw::cuda
