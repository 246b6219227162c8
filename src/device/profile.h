// Where the time of requests goes, for `laneway bench --profile`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plan/binding.h"

namespace lw {

struct StepTime {
  std::string kernel;  // empty where the step has nothing to do
  double microseconds = 0;
};

// Gives the time of each step of a plan.
using StepTimer = std::function<std::vector<StepTime>()>;

// One step, at the sizes that its plan served the most requests with.
struct ProfiledStep {
  std::string origin;
  std::string work;
  StepTime time;
  double flops = 0;
  double bytes = 0;
  size_t batch = 0;     // the requests that share a launch at those sizes
  size_t requests = 0;  // that its plan served, at any sizes
};

// Notes the plans that run in this process while it lives. There is one at a time.
class Profiler {
 public:
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  // For devices, after a batch of this many requests. Of packed batches with equal sizes, the latest stands for all.
  static bool is_on();
  static void note(const plan::Plan& plan, const plan::Sizes& sizes, std::span<const Tensor> tables, size_t requests,
                   StepTimer timer);

  // No request may be running.
  std::vector<ProfiledStep> time_steps() const;

 private:
  struct Notes;
  static Notes& all_notes();

  Notes& notes_;
};

}  // namespace lw
