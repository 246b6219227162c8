// Takes one request through a program's stages. It holds no lane between them, so it may compile and wait for memory.
#pragma once

#include "segments/program.h"
#include "segments/value.h"

namespace lw::segments {

class Walk {
 public:
  // Without data, a walk compiles or warms what it can, and stops where it would need more.
  enum class Knowledge : uint8_t { Types, Shapes, Data };

  struct Options {
    Knowledge knowledge = Knowledge::Data;
    QueueOptions queue;
    bool caller_waits = true;
    size_t callers = 1;  // to warm for
    RandomKey random_key;
  };

  using Targets = std::span<const std::optional<Tensor>>;

  Walk(Context& context, const Options& options) : context_(context), options_(options) {}

  // The model's inputs, from a request unless only their types are known.
  Values model_inputs(std::span<const Tensor> tensors = {});

  // The outputs, or nothing if the walk stops. Segments write straight into the model's `targets` where they can.
  std::optional<Values> run(Program& program, Values inputs, Targets targets = {});

  // The same, for types alone.
  std::optional<Values> rehearse(Program& program, Values inputs) const;

  bool has_data() const { return options_.knowledge == Knowledge::Data; }
  Symbols& symbols() { return symbols_; }
  const Tensor& on_host(Value& value) const { return segments::on_host(value, *context_.engine.device); }

  // Those that a walk without data has passed, once each.
  const Position::Stages& stages() const { return stages_; }

 private:
  std::optional<Values> step(Program& program, Position*& position, Values live, Targets targets);
  Program::Choice choose(Program& program, Position& position, const Pattern& pattern, Values& live);
  Values run_segment(const Program& program, const Program::Choice& choice, Pattern& pattern, const Values& live,
                     Targets targets);
  Request run_plan(const Program& program, const Program::Choice& choice, const Values& live, Targets targets);
  Values run_region(const Fallback& fallback, Values& live);

  Context& context_;
  Options options_;
  Symbols symbols_;
  Position::Stages stages_;
  uint64_t plans_run_ = 0;
};

// The value of a live name or an initializer.
Value find_value(const Program& program, const onnx::Names& names, const Values& values, std::string_view name);

// One value for each output of the node. `find` gives what it reads.
std::optional<Values> run_control(Walk& walk, const Control& control,
                                  const std::function<Value(std::string_view)>& find);

}  // namespace lw::segments
