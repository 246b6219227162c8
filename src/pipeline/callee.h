// A loaded model, or some fused steps, as a pipeline calls it.
#pragma once

#include "scheduler/scheduler.h"

namespace lw::pipeline {

// Safe from any thread.
struct Callee {
  std::shared_ptr<Device> device;
  std::shared_ptr<Scheduler> scheduler;
  std::shared_ptr<ModelQueue> queue;
  std::shared_ptr<RandomKeys> random_keys;  // null for steps

  // Its inputs and outputs have a row for each entry of a list, so it takes them in whatever parts suit it.
  bool takes_lists = false;

  const std::string& name() const { return queue->model->name; }
  const Signature& signature() const { return queue->model->signature; }
  const Executable& executable() const { return *queue->model->executable; }

  bool is_planned() const { return executable().is_planned(); }
  bool takes_one_row() const;

  // The inputs need no data. Throws InvalidInput where they do not fit.
  void check(const std::vector<Tensor>& inputs) const;
  std::vector<Shape> output_shapes(std::vector<Tensor> inputs) const;

  // `whole` has all its outputs. The largest part is first, and each has a random key of its own.
  std::vector<Request> parts_of(const Request& whole) const;

  // Fills in the outputs that are empty. Those of a callee that takes lists must be given, unless it takes any number
  // of rows and is not planned.
  void run(Request& request, bool caller_waits) const;

 private:
  std::vector<Request> split(const Request& whole) const;
};

// Whether a tensor of this shape, where -1 is any size, may be one of the declared type.
bool may_be(DType dtype, const Shape& shape, const TensorInfo& declared);

}  // namespace lw::pipeline
