#pragma once

#include <functional>
#include <map>

#include "cli/bench/workload.h"

namespace lw::cli {

// Gives the right outputs of a request, which stay valid.
using RightOutputs = std::function<const Tensors&(RequestId)>;

// Compares an outcome's samples with the right outputs, notes what it finds there, and drops the samples.
class Checker {
 public:
  // A CPU can take minutes over what a GPU does in a second. So it asks about new requests for about `seconds` an
  // outcome: at least one, and one more for the model beside. The references outlive this object.
  Checker(const Job& job, std::span<const Workload> workloads, RightOutputs right_outputs, double tolerance,
          double seconds);

  void check(Outcome& outcome);

 private:
  void ask_about_some(std::span<const Sample> samples, double seconds);
  void compare(const Sample& sample, const Tensors& expected, Outcome& outcome) const;

  const Job& job_;
  std::span<const Workload> workloads_;
  RightOutputs right_outputs_;
  double tolerance_;
  double seconds_;
  std::map<RequestId, const Tensors*> known_;
};

}  // namespace lw::cli
