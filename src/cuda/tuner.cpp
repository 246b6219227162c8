#include "cuda/tuner.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/log.h"
#include "codegen/compiler.h"
#include "codegen/disk_cache.h"
#include "cuda/bench.h"
#include "cuda/libraries.h"

namespace lw::cuda {
namespace {

// A library's call cannot be a node. It leaves a gap on the GPU, and takes the host's time in every run: tens of
// microseconds on some hosts. The GPU can go no faster than that.
constexpr double kLibraryGapMicroseconds = 1;
constexpr double kShareOfACall = 0.8;        // the host gets ahead during longer steps
constexpr double kShareOfALockedCall = 1.5;  // lanes take turns at cuDNN's handle

double microseconds_in_a_run(const Launcher& launcher, const Bench::Time& time) {
  if (!is_library_candidate(launcher.name)) return time.on_gpu;
  const double share = launcher.handle_mutex != nullptr ? kShareOfALockedCall : kShareOfACall;
  return std::max(time.on_gpu, share * time.on_host) + kLibraryGapMicroseconds;
}

// Steps that are tuned as one, as the layers of a transformer are.
struct Family {
  std::string cache_key;
  std::vector<size_t> steps;
};

// Far above what a different order of summation or rounding gives, and far below what a fault does.
double tolerance_for(const plan::Plan& plan, const plan::Step& step) {
  double tolerance = plan.precision == Precision::Fp32 ? 1e-4 : 4e-3;
  std::vector<plan::BufferId> buffers = step.reads();
  buffers.push_back(step.output());
  for (const plan::BufferId id : buffers) {
    if (is_half(plan.buffers[id].dtype))
      tolerance = std::max(tolerance, plan.buffers[id].dtype == DType::Float16 ? 4e-3 : 3e-2);
  }
  return tolerance;
}

class Tuner {
 public:
  Tuner(const Program& program, const plan::Binding& binding, const std::shared_ptr<Budget>& budget,
        const TuningOptions& options)
      : program_(program),
        binding_(binding),
        budget_(budget),
        options_(options),
        launchers_(program.first_choices(binding.sizes)) {}

  std::optional<std::vector<Launcher>> run() && {
    std::vector<Family> families = find_families();
    std::erase_if(families, [&](const Family& family) {
      const std::optional<std::string> name = codegen::read_cache(family.cache_key);
      return options_.should_stop() || (name && adopt(family, *name));
    });
    if (options_.should_stop()) return std::nullopt;
    if (families.empty()) return std::move(launchers_);
    if (Bench::bytes_needed(program_.plan(), binding_) > budget_->room() / (options_.in_background ? 2 : 1))
      return std::nullopt;

    std::vector<SharedForm> forms;
    for (const Family& family : families) {
      for (const Candidate& candidate : candidates_of(family.steps[0], false)) forms.push_back(candidate.form);
    }
    load_forms(forms, options_.in_background ? divide_up(usable_cores(), 4) : usable_cores(), options_.should_stop);

    Bench bench(program_, binding_, budget_);
    for (const Family& family : families) {
      const std::string name = find_fastest(bench, family);
      if (options_.should_stop()) return std::nullopt;
      if (adopt(family, name)) codegen::write_cache(family.cache_key, name);
    }
    return std::move(launchers_);
  }

 private:
  struct Entrant {
    std::vector<Launcher> launchers;  // for each step of the family
    double microseconds = 0;
  };

  const Step& step_at(size_t index) const { return *program_.steps()[index]; }

  std::vector<Family> find_families() const {
    std::vector<Family> families;
    for (size_t index = 0; index < program_.steps().size(); ++index) {
      const std::string step_key = step_at(index).tuning_key(binding_.sizes);
      // A step has no launcher of its own where the next one does its work.
      if (step_key.empty() || !launchers_[index].launch) continue;
      const std::string key =
          codegen::cache_key({text("tuning {} {} {}", kLibraryGapMicroseconds, kShareOfACall, kShareOfALockedCall),
                              program_.gpu().name, codegen::kernel_key(step_key, program_.target())});
      auto family = std::ranges::find(families, key, &Family::cache_key);
      if (family == families.end()) family = families.insert(family, {key, {}});
      family->steps.push_back(index);
    }
    return families;
  }

  std::vector<Candidate> candidates_of(size_t step, bool from_libraries) const {
    std::vector<Candidate> candidates = from_libraries ? step_at(step).library_candidates(binding_.sizes)
                                                       : step_at(step).own_candidates(binding_.sizes);
    std::erase_if(candidates, [](const Candidate& candidate) { return !candidate.is_promising; });
    return candidates;
  }

  bool adopt(const Family& family, const std::string& name) {
    for (const size_t step : family.steps) {
      if (launchers_[step].name == name) continue;
      const std::vector<Candidate> candidates = candidates_of(step, is_library_candidate(name));
      const auto found = std::ranges::find(candidates, name, &Candidate::name);
      std::optional<Launcher> launcher = found == candidates.end() ? std::nullopt : found->build();
      if (!launcher) return false;
      launchers_[step] = *std::move(launcher);
    }
    return true;
  }

  // The first choice, then every candidate that agrees with it.
  std::vector<Entrant> find_entrants(Bench& bench, const Family& family) const {
    const size_t first = family.steps[0];
    const double tolerance = tolerance_for(program_.plan(), program_.plan().steps[first]);
    std::vector<Entrant> entrants(1);
    for (const size_t step : family.steps) entrants[0].launchers.push_back(launchers_[step]);
    bench.expect(first, launchers_[first]);

    for (const bool from_libraries : {false, true}) {
      std::vector<std::vector<Candidate>> by_step;
      for (const size_t step : family.steps) {
        if (!options_.should_stop()) by_step.push_back(candidates_of(step, from_libraries));
      }
      for (size_t i = 0; !options_.should_stop() && i < by_step[0].size(); ++i) {
        if (by_step[0][i].name == launchers_[first].name) continue;
        Entrant entrant;
        for (const std::vector<Candidate>& candidates : by_step) {
          std::optional<Launcher> launcher = i < candidates.size() ? candidates[i].build() : std::nullopt;
          if (launcher) entrant.launchers.push_back(*std::move(launcher));
        }
        if (entrant.launchers.size() == by_step.size() && agrees(bench, entrant.launchers[0], tolerance)) {
          entrants.push_back(std::move(entrant));
        }
      }
    }
    keep_those_that_pass_nan(bench, first, tolerance, entrants);
    return entrants;
  }

  // An overflow that one library hides shows as NaN in the next one's sums, where a ReLU may turn that into 0.
  void keep_those_that_pass_nan(Bench& bench, size_t step, double tolerance, std::vector<Entrant>& entrants) const {
    const auto* gemm = std::get_if<plan::Gemm>(&program_.plan().steps[step].work);
    if (gemm == nullptr || !program_.plan().may_overflow) return;
    bench.expect_with_nan(gemm->left, launchers_[step]);
    std::erase_if(entrants, [&](const Entrant& entrant) {
      return is_library_candidate(entrant.launchers[0].name) && !agrees(bench, entrant.launchers[0], tolerance);
    });
  }

  static bool agrees(Bench& bench, const Launcher& launcher, double tolerance) {
    try {
      const double error = bench.error_of(launcher);
      if (error <= tolerance) return true;
      log(LogLevel::Debug, text("leaving out {}: its result differs by {:.2g}", launcher.name, error));
    } catch (const Error& error) {
      // A library, or a GPU that is partitioned, may refuse a launch.
      log(LogLevel::Debug, text("leaving out {}: {}", launcher.name, error.what()));
    }
    return false;
  }

  std::string find_fastest(Bench& bench, const Family& family) const {
    if (options_.should_stop()) return {};
    std::vector<Entrant> entrants = find_entrants(bench, family);
    // What other steps left in the arena can read as NaN, which is slow for a kernel to report.
    for (const size_t step : family.steps) bench.expect(step, launchers_[step]);
    const double typical = bench.time(entrants[0].launchers, std::numeric_limits<double>::max()).on_gpu;
    // Each round times again those that are close to the best, and keeps the least of their times.
    double limit = std::numeric_limits<double>::infinity();
    for (Entrant& entrant : entrants) entrant.microseconds = limit;
    for (const double margin : {1.5, 1.15, 1.0}) {
      for (Entrant& entrant : entrants) {
        if (entrant.microseconds > limit || options_.should_stop()) continue;
        const auto start = std::chrono::steady_clock::now();
        const Bench::Time time = bench.time(entrant.launchers, typical);
        entrant.microseconds = std::min(entrant.microseconds, microseconds_in_a_run(entrant.launchers[0], time));
        if (options_.in_background) std::this_thread::sleep_for(std::chrono::steady_clock::now() - start);
      }
      std::ranges::sort(entrants, {}, &Entrant::microseconds);
      limit = entrants[0].microseconds * margin;
    }

    if (log_enabled(LogLevel::Debug)) {
      const auto show = [](const Entrant& e) { return text("{} {:.1f}", e.launchers[0].name, e.microseconds); };
      log(LogLevel::Debug, text("step {} and {} like it, in microseconds: {}", family.steps[0], family.steps.size() - 1,
                                join(entrants, ", ", show)));
    }
    return entrants[0].launchers[0].name;
  }

  const Program& program_;
  const plan::Binding& binding_;
  const std::shared_ptr<Budget>& budget_;
  const TuningOptions& options_;
  std::vector<Launcher> launchers_;
};

}  // namespace

std::optional<std::vector<Launcher>> tune(const Program& program, const plan::Binding& binding, SharedResources& shared,
                                          const TuningOptions& options) {
  const std::lock_guard one_at_a_time(program.gpu().tuning);
  if (!shared.driver_memory->has_room_for_code()) return std::nullopt;
  const Gpu::Scope scope(program.gpu());
  const DriverMemory::Watch watch(*shared.driver_memory);
  // Once pressed, it stays stopped: a family that was cut short has no winner to keep.
  std::atomic<bool> is_stopped = false;
  const auto should_stop = [&] {
    if (options.should_stop() || shared.budget->is_pressed() || program.weights().is_pressed()) is_stopped = true;
    return is_stopped.load();
  };
  const TuningOptions yielding{options.in_background, should_stop};
  std::optional<std::vector<Launcher>> launchers;
  try {
    const WeightHold hold = program.weights().hold();
    launchers = Tuner(program, binding, shared.budget, yielding).run();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory) throw;
    log(LogLevel::Debug, error.what());
  }
  return launchers;
}

}  // namespace lw::cuda
