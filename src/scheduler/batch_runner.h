// Runs a batch to its end, whatever goes wrong on the way.
#pragma once

#include <exception>

#include "scheduler/lane_pool.h"
#include "trace/span.h"

namespace lw {

struct LoadedModel {
  std::string name;  // for messages
  Signature signature;
  std::shared_ptr<const Executable> executable;
};

// A request that its device has accepted, and what became of it.
struct Work {
  Request request;
  Demand demand;
  int64_t most_rows = 1;  // of a batch that it is in
  size_t most_bytes = SIZE_MAX;
  std::exception_ptr error;
  bool was_split = false;
  bool is_capped_by_budget = false;  // most_rows is; known only while somebody traces
};

struct BatchRunner {
  LanePool& lanes;
  const LoadedModel& model;
  bool pads = false;
  bool is_urgent = false;

  // Leaves each request with its outputs or with an error of its own. A batch that fails is halved until the fault is
  // found, and a request that does not fit in memory is halved until its parts do.
  void run(std::span<Work* const> batch) const noexcept;

 private:
  void run_together(std::span<Work* const> batch) const;
  void run_alone(Work& work) const;
  bool try_in_halves(Work& work) const;
  trace::Span span_of(const Lane& lane, const Batch& batch, const Work& first) const;
};

// The request in two parts, without outputs; nothing if it cannot be split.
std::vector<Request> halves_of(const Executable& executable, const Request& whole);

// What a batch of `rows` rows, from two requests or more, is rounded up to.
int64_t padded_rows(int64_t rows, int64_t most_rows);

}  // namespace lw
