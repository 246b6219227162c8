#pragma once

#include <memory>
#include <vector>

#include "cli/bench/side.h"

namespace lw::cli {

// The outputs of one call, kept to be checked once the clock has stopped.
struct Sample {
  size_t example = 0;  // among all the threads' examples
  std::vector<Tensor> outputs;
};

struct Round {
  double seconds = 0;
  std::vector<float> latencies_ms;
  std::vector<Sample> samples;

  double requests_per_second() const { return static_cast<double>(latencies_ms.size()) / seconds; }
};

// The threads that call a side. They last from one round to the next, since libraries keep state for each thread.
class Crew {
 public:
  Crew(Side& side, std::span<const Example> examples);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  void grow_to(size_t threads);

  // Every thread calls in a closed loop for this long, and at least once for each of its examples.
  Round run(double seconds);

 private:
  class Member;

  Side& side_;
  std::span<const Example> examples_;
  std::vector<std::unique_ptr<Member>> members_;
};

}  // namespace lw::cli
