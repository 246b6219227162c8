// Takes one request through a model's stages: to run it, or without data to compile, warm, plan or describe it.
#pragma once

#include "base/cancellation.h"
#include "model/compiled_model.h"
#include "model/workspace.h"

namespace lw::model {

// A walk without data. It takes both branches and two rounds, and stops where it would need more than it knows.
struct Rehearsal {
  // How well it knows the sizes that it has come to. It only falls.
  enum class Sizes : uint8_t { Exact, Likely, Guessed, Unknown };

  Sizes sizes = Sizes::Exact;
  std::optional<size_t> callers;  // it warms for so many, and 0 is any number
  bool may_guess = true;

  std::vector<std::shared_ptr<const Stage>> stages;                            // that it has passed, once each
  std::vector<std::pair<const plan::Plan*, std::vector<Tensor>>> plan_inputs;  // where there is no device

  void doubt(Sizes level) { sizes = std::max(sizes, level); }
};

// Where the caller wants an output.
struct Target {
  std::optional<Tensor> given;
  Memory memory = Memory::Host;
};

// One for each output, or none at all. Each may be null.
using Targets = std::vector<const Target*>;

// The values of one body, by slot.
struct Frame {
  const Body& body;
  Values slots;
};

// A stage, with one request's values for it.
struct Task {
  const Stage& stage;
  const std::vector<int64_t>& sizes;  // of its graph
  Pattern& pattern;
  Frame& frame;
  Values inputs;
  Targets targets;
};

class Walker {
 public:
  Walker(const CompiledModel& model, const QueueOptions& options, Workspace& workspace, Cancellation* cancellation,
         RandomKey random_key)
      : model_(model),
        options_(options),
        workspace_(&workspace),
        cancellation_(cancellation),
        random_key_(random_key) {}
  Walker(const CompiledModel& model, const QueueOptions& options, Rehearsal& rehearsal)
      : model_(model), options_(options), rehearsal_(&rehearsal) {}

  // These give the outputs, or nothing where a rehearsal stops. Stages write straight into `targets` where they can.
  // A pipeline's lists keep their spare rows if `keeps_spare_rows`.
  std::optional<Values> run_model(std::vector<Stored> inputs, const Targets& targets, bool keeps_spare_rows);
  std::optional<Values> run_body(const Body& body, Values inputs, const Targets& targets = {});

  // From the types that the file declares, for a rehearsal whose sizes are unknown.
  std::optional<Values> run_on_types();

  // The stage that takes the frame on from `position`. It fills `pattern` with the live values.
  Position::Choice choose(Position& position, Pattern& pattern, const Frame& frame) const;

  // For a call, and for types alone.
  Walker into(const Instance& callee) const;
  Walker rehearsing(Rehearsal& rehearsal) const;

  const CompiledModel& model() const { return model_; }
  const QueueOptions& options() const { return options_; }
  bool is_call() const { return is_call_; }
  bool has_data() const { return workspace_ != nullptr; }
  bool has_shapes() const { return has_data() || rehearsal_->sizes != Rehearsal::Sizes::Unknown; }
  Workspace& workspace() const { return *workspace_; }
  Rehearsal& rehearsal() const { return *rehearsal_; }
  Symbols& symbols() { return symbols_; }
  RandomKey next_random_key() { return random_key_.for_stage(plans_run_++); }

  // The value's elements in host memory, if they are known.
  std::optional<Tensor> contents_of(const Value& value) const;

  // Throws Cancelled or DeadlineExceeded once the request is to stop.
  void check_patience() const;
  bool is_to_stop() const { return cancellation_ != nullptr && cancellation_->is_due(); }

  // Runs the request in the stage's queue, where it may share a batch with others.
  Request queue_for(const LoadedStage& stage, const QueueOptions& options, Request request) const;

 private:
  std::optional<Values> run_frame(Frame& frame, const Targets& targets);
  Value input_value(const TensorInfo& declared, ValueType type, const Stored& given) const;

  const CompiledModel& model_;
  QueueOptions options_;
  Workspace* workspace_ = nullptr;
  Rehearsal* rehearsal_ = nullptr;
  Cancellation* cancellation_ = nullptr;
  RandomKey random_key_;
  Symbols symbols_;
  uint64_t plans_run_ = 0;
  bool is_call_ = false;
};

// What each kind of stage does. Each gives a value for each of the stage's outputs, or nothing where a rehearsal stops.
std::optional<Values> run_work(Walker& walker, const Kernels& kernels, Task& task);
std::optional<Values> run_work(Walker& walker, const OrtRegion& region, Task& task);
std::optional<Values> run_work(Walker& walker, const OrtSession& session, Task& task);
std::optional<Values> run_work(Walker& walker, const If& branch, Task& task);
std::optional<Values> run_work(Walker& walker, const Loop& loop, Task& task);
std::optional<Values> run_work(Walker& walker, const Call& call, Task& task);
std::optional<Values> run_work(Walker& walker, const Function& function, Task& task);

// The rows of a list that are objects. Any other value is given as it is.
Stored objects_of(Walker& walker, const Frame& frame, Slot slot, const Stored& list);

}  // namespace lw::model
