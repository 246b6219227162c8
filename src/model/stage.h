// One step of a compiled model. It reads and writes the numbered slots of its body.
#pragma once

#include <variant>

#include "model/engine.h"
#include "onnx/part.h"

namespace lw::ort {
class Region;
}

namespace lw::model {

struct Body;
class CompiledModel;
class Position;

using Slot = size_t;

// What is read. It is neither for an input that is left out.
struct Operand {
  std::optional<Slot> slot;
  std::optional<Tensor> constant;

  explicit operator bool() const { return slot || constant; }
};

// What the engine runs. If its results are all shape arithmetic, it has no plan.
struct Kernels {
  std::vector<onnx::Part::Source> sources;  // the plan's inputs, among the stage's
  std::vector<onnx::Part::Result> results;
  std::shared_ptr<const LoadedStage> loaded;
  std::shared_ptr<const plan::Plan> plan;  // only where there is no device
  bool is_whole = false;                   // the plan's inputs and outputs are the model's
};

// Nodes that the engine lacks, on ONNX Runtime's CPU provider.
struct OrtRegion {
  std::shared_ptr<const ort::Region> region;
  std::vector<std::string> reasons;
};

// A whole model, on a device of ONNX Runtime's.
struct OrtSession {
  std::shared_ptr<const LoadedStage> loaded;
};

// A body's inputs are its own, and then some of its stage's.
struct Subgraph {
  const Body* body = nullptr;
  std::vector<size_t> captures;
};

// Its first input is the condition.
struct If {
  std::array<Subgraph, 2> branches;  // then, else
};

// ONNX's Loop and Scan. Its inputs are a trip count, a condition, the state and what it scans.
struct Loop {
  // One entry along `axis` belongs to each round.
  struct Sequence {
    int64_t axis = 0;
    bool is_reversed = false;
    std::optional<TensorInfo> declared;  // of a stacked output
  };

  Subgraph subgraph;
  size_t states = 0;
  std::vector<Sequence> scanned;
  std::vector<Sequence> stacked;

  // Unless it scans, the body's first inputs are the round and a condition, of these ranks, and its first output a
  // condition.
  std::array<size_t, 2> counter_ranks{};
};

// A model as a caller has loaded it.
struct Instance {
  std::shared_ptr<const CompiledModel> model;
  QueueOptions options;
  std::shared_ptr<RandomKeys> random_keys;  // null for a pipeline's steps
};

struct Call {
  Instance callee;
  bool takes_lists = false;  // it has a row for each entry of a list, so it takes them in whatever parts suit it
  bool is_steps = false;     // it takes a list's spare rows too
};

// The author's own code. It hands each output to `give`, which copies it.
struct Function {
  using Give = std::function<void(size_t output, const Tensor&)>;

  std::function<void(const std::string& device, std::vector<Tensor> inputs, const Give& give)> call;
  std::vector<DType> output_types;
  bool on_device = false;
};

struct Stage {
  struct Output {
    Slot slot = 0;
    bool is_for_host = false;    // the host is what reads it next
    bool is_read_later = false;  // by another stage
  };

  std::string name;  // for messages
  std::variant<Kernels, OrtRegion, OrtSession, If, Loop, Call, Function> work;

  // It serves the requests whose live values have these types, and that pass these guards.
  std::vector<onnx::ValueType> types;
  onnx::Guards guards;

  std::vector<Operand> inputs;
  std::vector<Output> outputs;
  std::vector<Slot> dead;    // nothing reads them after it
  Position* next = nullptr;  // null after the last
};

}  // namespace lw::model
