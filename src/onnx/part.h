// Lowers as much of a block as the values at hand allow.
#pragma once

#include "onnx/block.h"
#include "onnx/model.h"
#include "onnx/specialiser.h"
#include "onnx/value_type.h"

namespace lw::onnx {

// The values at hand. Their symbols are numbered from 0.
struct Frontier {
  Names names;
  std::vector<ValueType> types;
};

// One request's numbers for the symbols, and its contents if it has any.
struct Sample {
  std::vector<int64_t> sizes;
  Contents contents;
};

// What becomes of each of the pending nodes. Those in no list wait for others.
struct Survey {
  NodeSet lowered;  // without constant nodes
  NodeSet refused;
  NodeSet refused_at_hand;  // they read nothing from `lowered`
  NodeSet control_at_hand;
  Refusals refusals;           // also the operators that the engine lacks further on
  bool wants_request = false;  // sizes or contents would let more be lowered
  size_t weight_bytes = 0;     // that the lowered nodes read

  // A node that seems invalid is among the refused ones, since ONNX Runtime may know better.
  std::string fault;
  std::vector<size_t> symbols;  // these two are as for a Part
  Guards guards;
};

Survey survey(const Model& model, const Block& block, const NodeSet& pending, const Frontier& frontier,
              const Sample* sample);

struct Part {
  // An input of the graph: a value of the frontier, or an empty tensor whose second axis brings in a size.
  struct Source {
    size_t index = 0;
    bool is_size = false;
  };

  struct Result {
    ValueType type;              // its symbols go on from the frontier's
    std::optional<size_t> port;  // the graph's output; the host computes a result that has none from `elements`
    ir::Dims elements;
    std::optional<int> counted_axis;  // then the next output is how many entries along it are the result
  };

  ir::Graph graph;
  Signature signature;
  std::vector<Source> sources;
  std::vector<size_t> symbols;  // the frontier's symbol for each size, but those of the guards' pins
  Guards guards;
  std::vector<Result> results;
};

// `nodes` are a survey's lowered nodes with their constants.
Part lower_part(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                const Sample* sample, const Names& results);

}  // namespace lw::onnx
