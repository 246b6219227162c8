// A loop's body that is one plan, and gives its state back in the shapes that it came in. A device can run all the
// rounds of such a loop by itself.
#pragma once

#include "device/rounds.h"
#include "model/walker.h"

namespace lw::model {

class SteadyBody {
 public:
  // One of the body's states or stacked outputs.
  struct Result {
    ValueType type;
    std::optional<size_t> port;  // a state that is only passed on has none
  };

  // From the body's arguments in one round.
  static std::optional<SteadyBody> find(Walker& walker, const Loop& loop, Values arguments);

  const std::vector<Result>& results() const { return results_; }
  const Tensor& like(const Result& result) const { return outputs_[result.port.value()]; }

  // With the counter, the condition and what is carried.
  const Rounds& rounds() const { return rounds_; }

  // The plan's inputs that get this argument.
  std::vector<size_t> ports_of(size_t argument) const;

  // Starts from `arguments`, and replaces `state` by the last round's. Nothing if the device has declined.
  std::optional<RoundsRun> run(Walker& walker, const Values& arguments, const Rounds& rounds, Values& state) const;

 private:
  SteadyBody(Position::Choice choice, const Kernels& kernels) : choice_(std::move(choice)), kernels_(&kernels) {}

  std::vector<Stored> inputs_from(const Values& arguments) const;
  const onnx::Part::Result* result_for(const Operand& operand) const;
  bool match_condition(Walker& walker, const Operand& operand, const Frame& frame);
  bool match_results(Walker& walker, const Loop& loop, const Frame& frame, Pattern& pattern);

  Position::Choice choice_;
  const Kernels* kernels_;
  std::vector<Tensor> outputs_;  // the plan's, without data
  std::vector<Result> results_;
  Rounds rounds_;
};

}  // namespace lw::model
