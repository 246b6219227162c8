#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "cli/bench/side.h"

namespace lw::cli {

struct Call {
  RequestId request;
  float latency_ms = 0;
};

struct Round {
  double seconds = 0;
  std::vector<Call> calls;  // that succeeded; each thread's are in order
  int64_t items = 0;
  std::vector<Sample> samples;
  size_t failed = 0;
  std::string failure;  // the cause of one
};

// The threads that call some of a side's models, each in turn. They last from one round to the next, since libraries
// keep state for each thread.
//
// With fixed shapes, a thread alternates between examples of its own. Where shapes vary, a round sends no request
// twice: the threads take theirs from one sequence, which is the same for every side.
class Crew {
 public:
  // Calls `model_count` models from `first_model` on. The references outlive this object.
  Crew(Side& side, std::span<const Workload> workloads, size_t first_model, size_t model_count);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  bool varies() const { return varies_; }

  // What Side::load does, for each model.
  void load(size_t threads);

  // Starts the first thread, and gives the seconds that its first request to each model took.
  double start();

  // What Side::warm does, for each model, unless shapes vary.
  void warm(size_t threads);

  // Where shapes vary, all that a new thread does beforehand is send each model its smallest request.
  void grow_to(size_t threads);

  // Every thread calls in a closed loop until a limit is reached or, where `stop` can be requested, until it is.
  Round run(const Limits& limits, const std::stop_token& stop = {});

  // Sends a request again from the first thread, and gives the least of this many latencies.
  float repeat(RequestId request, int times);

 private:
  struct Member;
  class Shift;

  double add_member();

  Side& side_;
  std::span<const Workload> workloads_;
  size_t first_model_;
  size_t model_count_;
  bool varies_;
  std::vector<std::unique_ptr<Member>> members_;
};

}  // namespace lw::cli
