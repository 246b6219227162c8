// Lowers as much of a block as the values at hand allow.
#pragma once

#include "ir/builder.h"
#include "onnx/block.h"
#include "onnx/guards.h"
#include "onnx/model.h"

namespace lw::onnx {

// The values at hand. Their symbols are numbered from 0.
struct Frontier {
  // Builds a value from the sizes that the symbols stand for.
  using Formula = std::function<ir::Value(ir::Builder&, const std::function<ir::Expr(Dim)>& size_of)>;

  Names names;
  std::vector<ValueType> types;
  std::vector<std::string> size_names;  // by symbol, or empty
  bool is_start = false;                // they are the model's inputs, in their order
  std::vector<Tie> ties;
  std::map<size_t, Formula> formulas;  // by position: these values are no inputs, and their types do not count
};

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
  Guards guards;
  Names result_names;
  std::vector<Result> results;
  bool is_whole = false;  // the graph's inputs and outputs are the model's
};

// What becomes of each of the pending nodes. Those in no list wait for others.
struct Survey {
  NodeSet lowered;  // without constant nodes
  NodeSet refused;
  NodeSet refused_at_hand;  // they read nothing from `lowered`
  NodeSet control_at_hand;
  Refusals refusals;           // also the operators that the engine lacks further on
  Refusals obstacles;          // those, and why any other node is not lowered
  bool wants_request = false;  // sizes or contents would let more be lowered
  size_t weight_bytes = 0;     // that the lowered nodes read

  // A node that seems invalid is among the refused ones, since ONNX Runtime may know better.
  std::string fault;
  Guards guards;

  std::map<size_t, ValueType> output_types;  // of the block's outputs that are lowered
  std::optional<Part> rest;                  // where every node is lowered
};

// It adds ties to a large graph, if it `may_tie`.
Survey survey(const Model& model, const Block& block, const NodeSet& pending, Frontier frontier, const Sample* sample,
              bool may_tie = true);

// Why the engine cannot run the last of `nodes`, whose others are the constant nodes that it reads. Nothing if it can,
// or if that depends on a request.
std::optional<std::string> refusal_of_last(const Model& model, const Block& block, const NodeSet& nodes,
                                           const Frontier& frontier);

// `nodes` are a survey's lowered nodes with their constants, and the frontier has its ties.
Part lower_part(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                const Sample* sample, const Names& results);

}  // namespace lw::onnx
