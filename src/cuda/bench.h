#pragma once

#include "cuda/schedule.h"

namespace lw::cuda {

// Checks and times single steps of a program, in memory of its own.
class Bench {
 public:
  // Of one launch, in microseconds.
  struct Time {
    double on_gpu = 0;
    double on_host = 0;
  };

  static size_t bytes_needed(const plan::Plan& plan, const plan::Binding& binding);

  // Throws OutOfMemory where the budget has no room.
  Bench(const Program& program, const plan::Binding& binding, const std::shared_ptr<Budget>& budget);
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench();

  // Fills the step's operands with random numbers, and keeps the result of `trusted` on them. `tables` are the
  // plan's last inputs, if they are known.
  void expect(size_t step, const Launcher& trusted, std::span<const Tensor> tables = {});

  // The same, after the first element of one of those operands has become NaN.
  void expect_with_nan(const plan::View& operand, const Launcher& trusted);

  // The largest difference from the kept result over its largest magnitude. It leaves the operands as they were.
  double error_of(const Launcher& launcher);

  // The launchers are those of alike steps, so that, as in a real run, a launch does not find its weights in the cache.
  // Requests pause meanwhile, for about a millisecond.
  Time time(const std::vector<Launcher>& launchers, double expected_microseconds);

 private:
  enum class Task : uint64_t { Fill, Compare, Delay };  // NOLINT(performance-enum-size): as in kernels/tuning.cuh
  void run_task(Task task, DType type, void* data, int64_t count);
  void spoil_output();
  void keep_result_of(const Launcher& trusted);
  Launch launch_here() const;
  int64_t count_of(plan::BufferId buffer) const;

  const Program& program_;
  Schedule schedule_;
  Arena memory_;  // the schedule's arena and workspace, then these two
  std::byte* largest_ = nullptr;
  std::byte* expected_ = nullptr;
  std::unique_ptr<Placement> placement_;
  plan::BufferId output_ = 0;
  bool shares_output_ = false;  // with other steps, whose parts of it may be operands
  Stream stream_;
  Event start_;
  Event end_;
};

}  // namespace lw::cuda
