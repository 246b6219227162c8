// A block, and the stages that have been compiled for it.
//
// A request stands at a position, with some nodes pending and some values live. The types of those values, and the
// guards, choose the stage that takes it to the next. Requests that part ways meet again where their positions do.
#pragma once

#include "segments/stage.h"

namespace lw::segments {

struct Position {
  using Stages = std::vector<std::shared_ptr<const Stage>>;

  Position(onnx::NodeSet pending, onnx::Names live) : pending(std::move(pending)), live(std::move(live)) {}

  const onnx::NodeSet pending;
  const onnx::Names live;

  std::mutex compiling;  // makes a second request for a new variant wait for the first
  std::mutex mutex;      // guards the pointer that follows
  std::shared_ptr<const Stages> variants = std::make_shared<const Stages>();
  std::atomic<uint64_t> uses = 0;
};

// Safe from any thread.
class Program {
 public:
  struct Choice {
    std::shared_ptr<const Stage> stage;  // null if it takes more of a request than the sample has
    std::vector<int64_t> sizes;          // of a segment's graph
    bool is_new = false;
  };

  Program(Context& context, const onnx::Graph& graph, const Program* outer, bool is_branch = false);

  Context& context() const { return context_; }
  const onnx::Block& block() const { return block_; }
  Position& start() const { return *start_; }
  bool is_in_branch() const { return is_in_branch_; }

  // What the file says of the graph's own inputs and of its outputs.
  using Declarations = std::vector<std::optional<TensorInfo>>;
  const Declarations& declared_inputs() const { return declared_inputs_; }
  const Declarations& declared_outputs() const { return declared_outputs_; }

  // Compiles the stage if there is none.
  Choice choose(Position& position, const std::vector<onnx::ValueType>& types, const onnx::Sample* sample);

  Position& position_of(const onnx::NodeSet& pending);
  size_t position_count();
  Program& body(const onnx::Graph& graph, bool is_branch);

  // Of the segments here and in the bodies.
  void catch_up();

 private:
  Context& context_;
  const onnx::Block block_;
  const bool is_in_branch_;  // of an If, at any depth
  const Declarations declared_inputs_;
  const Declarations declared_outputs_;
  std::mutex mutex_;  // guards the two maps
  std::map<onnx::NodeSet, Position> positions_;
  std::map<const onnx::Graph*, std::unique_ptr<Program>> bodies_;
  Position* start_;
};

// Null if it takes more of a request than the sample has.
std::shared_ptr<Stage> compile_stage(Program& program, const Position& position,
                                     const std::vector<onnx::ValueType>& types, const onnx::Sample* sample);

}  // namespace lw::segments
