// One way of serving requests, as bench measures it.
#pragma once

#include <laneway/laneway.h>

#include <memory>
#include <span>
#include <vector>

#include "cli/bench/workload.h"

namespace lw::cli {

class Gpu;

// One thread's way to send some requests to one model. It is made and used on that thread only.
class Caller {
 public:
  virtual ~Caller() = default;

  // What is timed: from the inputs of one of its examples to outputs, both in ordinary host memory.
  virtual void call(size_t example) = 0;

  // The outputs of the latest call. Later calls leave them alone.
  virtual Tensors take_outputs() = 0;
};

// Models are numbered as in the job.
class Side {
 public:
  virtual ~Side() = default;

  // Loads what this many threads need, beyond what it has.
  virtual void load(size_t model, size_t threads) = 0;

  // Gets ready for this many threads that all send requests of these shapes.
  virtual void warm(size_t /*model*/, const Tensors& /*like*/, size_t /*threads*/) {}

  // Called on that thread. With fixed shapes, it is called while all others are idle. The examples outlive the caller.
  virtual std::unique_ptr<Caller> open(size_t model, size_t thread, std::span<const Tensors> examples) = 0;

  // Whether it is working in the background on something that will make it faster.
  virtual bool is_tuning() const { return false; }

  virtual std::optional<laneway_stats> stats() const { return std::nullopt; }
};

// The arguments outlive the side. `gpu` is null on the CPU.
std::unique_ptr<Side> make_laneway_side(const Job& job, std::span<const Workload> workloads);
std::unique_ptr<Side> make_ort_side(const Job& job, std::span<const Workload> workloads, const Gpu* gpu);

}  // namespace lw::cli
