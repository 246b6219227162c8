// Stages over slots: a model's own, or those of a branch or a loop.
//
// A request stands at a position, with some values live. Their types, and the guards, choose the stage that takes it
// to the next. Requests that part ways meet again where their positions do.
#pragma once

#include <list>

#include "model/stage.h"

namespace lw::model {

// Safe from any thread.
class Position {
 public:
  using Types = std::vector<onnx::ValueType>;

  // Gives null if it takes more of a request than the sample has.
  using Compile = std::function<std::shared_ptr<const Stage>(const Types&, const onnx::Sample*)>;

  struct Choice {
    std::shared_ptr<const Stage> stage;  // null as for Compile
    std::vector<int64_t> sizes;          // of its graph
    bool is_new = false;
  };

  Position(std::vector<Slot> live, Compile compile) : live(std::move(live)), compile_(std::move(compile)) {}
  explicit Position(std::shared_ptr<const Stage> only) { add(std::move(only)); }

  // Compiles a variant if none serves the request.
  Choice choose(const Types& types, const onnx::Sample* sample);

  // For a position whose one variant serves every request, before the first.
  void forget_compiler() { compile_ = nullptr; }

  const std::vector<Slot> live;

 private:
  struct Variant {
    std::shared_ptr<const Stage> stage;
    std::atomic<uint64_t> last_use = 0;
  };
  using Variants = std::vector<std::shared_ptr<Variant>>;

  std::shared_ptr<const Variants> variants() const;
  Choice find(const Types& types, const onnx::Sample* sample);
  void add(std::shared_ptr<const Stage> stage);
  void replace(Variants variants);

  Compile compile_;
  std::atomic<uint64_t> uses_ = 0;
  std::mutex compiling_;      // makes a second request for a new variant wait for the first
  mutable std::mutex mutex_;  // guards the pointer that follows
  std::shared_ptr<const Variants> variants_ = std::make_shared<const Variants>();
};

// Its inputs are its first slots.
struct Body {
  // Adds a stage that every request takes, after the others.
  void append(Stage stage);

  Position* start = nullptr;  // null where it has no stage
  std::vector<Operand> outputs;
  std::list<Position> positions;

  // For a pipeline's list that has spare rows, the slot that says how many are objects.
  std::map<Slot, Slot> counts;

 private:
  std::shared_ptr<Stage> last_;
};

}  // namespace lw::model
