// The ragged axes of a packed graph that is being built, and the formulas that read their tables.
#pragma once

#include "ir/builder.h"
#include "passes/packing.h"

namespace lw::passes {

// Axes and tables are added to the graph as they are asked for, so the model's inputs must be there before any table.
class RaggedAxes {
 public:
  using Id = size_t;
  static constexpr Id kOfInputs = 0;
  static constexpr int64_t kBlock = 64;  // the longest length is rounded to this, so padded rows are aligned

  explicit RaggedAxes(ir::Builder& builder);

  // Whether a size grows no faster than the length does, as one of a ragged axis must.
  static bool is_linear(const ir::Expr& size);

  Id axis_for(const RaggedAxis& axis);

  static ir::Expr sequences() { return ir::Expr::size(0); }
  static ir::Expr tokens(Id axis) { return ir::Expr::size(1 + 2 * static_cast<int>(axis)); }
  static ir::Expr longest(Id axis) { return ir::Expr::size(2 + 2 * static_cast<int>(axis)) * kBlock; }

  ir::Value bounds(Id axis) { return table({PackingTable::Kind::Bounds, axis}); }

  ir::Expr sequence_of(ir::MapBuilder& m, Id axis, const ir::Expr& token);
  ir::Expr position_of(ir::MapBuilder& m, Id axis, const ir::Expr& token);
  ir::Expr token_at(ir::MapBuilder& m, Id axis, const ir::Expr& sequence, const ir::Expr& position);
  ir::Expr length_of(ir::MapBuilder& m, Id axis, const ir::Expr& sequence);

  // The sequence itself, unless it is surplus.
  ir::Expr real_sequence(ir::MapBuilder& m, const ir::Expr& sequence);

  // As length_of, but 0 for a surplus sequence, so that no work is done twice.
  ir::Expr real_length(ir::MapBuilder& m, Id axis, const ir::Expr& sequence);

  // Takes the tables that nothing reads out of the finished graph, and lists the rest in its terms.
  void describe(SequenceGraph& packed) const;

 private:
  ir::Value table(const PackingTable& wanted);
  ir::Expr look_up(ir::MapBuilder& m, const PackingTable& source, const ir::Dims& index, const ir::Expr& extent);

  ir::Builder& b_;
  std::vector<RaggedAxis> axes_;
  std::vector<PackingTable> tables_;
  std::vector<ir::Value> table_inputs_;
};

}  // namespace lw::passes
