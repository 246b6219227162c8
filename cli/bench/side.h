// One way of serving requests, as bench measures it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cli/bench/job.h"

namespace lw::cli {

class Gpu;

// One thread's way in. It is made and used on that thread only.
class Caller {
 public:
  virtual ~Caller() = default;

  // What is timed: from the inputs of one of its examples to outputs, both in ordinary host memory.
  virtual void call(size_t example) = 0;

  // The outputs of the latest call. Later calls leave them alone.
  virtual std::vector<Tensor> take_outputs() = 0;
};

class Side {
 public:
  virtual ~Side() = default;

  // Loads what this many threads need, beyond what it has.
  virtual void load(size_t threads) = 0;

  // Called for each thread in turn, on that thread, while all others are idle.
  virtual std::unique_ptr<Caller> open(size_t thread, std::span<const Example> examples) = 0;
};

// The arguments outlive the side. `gpu` is null on the CPU.
std::unique_ptr<Side> make_laneway_side(const Job& job, const Signature& signature);
std::unique_ptr<Side> make_ort_side(const Job& job, const Gpu* gpu);

}  // namespace lw::cli
