#include "passes/ragged_axes.h"

#include <algorithm>

#include "base/format.h"
#include "passes/passes.h"

namespace lw::passes {

RaggedAxes::RaggedAxes(ir::Builder& builder) : b_(builder) {
  b_.add_size("sequences");
  axis_for({ir::Expr::size(0)});
}

bool RaggedAxes::is_linear(const ir::Expr& size) {  // NOLINT(misc-no-recursion)
  for (const ir::Term& term : size.terms()) {
    const ir::Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || (atom.kind == ir::AtomKind::FloorDiv && !atom.args[1].constant())) return false;
    for (const ir::Expr& argument : atom.args) {
      if (!is_linear(argument)) return false;
    }
  }
  return true;
}

RaggedAxes::Id RaggedAxes::axis_for(const RaggedAxis& axis) {
  const auto id = static_cast<Id>(std::ranges::find(axes_, axis) - axes_.begin());
  if (id < axes_.size()) return id;
  axes_.push_back(axis);
  for (const char* name : {"tokens", "blocks"}) b_.add_size(id == kOfInputs ? name : text("{}{}", name, id));
  return id;
}

ir::Value RaggedAxes::table(const PackingTable& wanted) {
  const auto known = std::ranges::find(tables_, wanted);
  if (known != tables_.end()) return table_inputs_[known - tables_.begin()];
  ir::Dims shape{sequences() + 1};
  if (wanted.kind == PackingTable::Kind::Tokens) shape = {2, tokens(wanted.axis)};
  if (wanted.kind == PackingTable::Kind::Sequences) shape = {3, sequences()};
  tables_.push_back(wanted);
  return table_inputs_.emplace_back(b_.input(DType::Int32, shape));
}

ir::Expr RaggedAxes::look_up(ir::MapBuilder& m, const PackingTable& source, const ir::Dims& index,
                             const ir::Expr& extent) {
  return m.checked_index(m.load(table(source), index), extent, ir::MapBuilder::kUnreported);
}

ir::Expr RaggedAxes::sequence_of(ir::MapBuilder& m, Id axis, const ir::Expr& token) {
  return look_up(m, {PackingTable::Kind::Tokens, axis}, {0, token}, sequences());
}

ir::Expr RaggedAxes::position_of(ir::MapBuilder& m, Id axis, const ir::Expr& token) {
  return look_up(m, {PackingTable::Kind::Tokens, axis}, {1, token}, longest(axis));
}

ir::Expr RaggedAxes::token_at(ir::MapBuilder& m, Id axis, const ir::Expr& sequence, const ir::Expr& position) {
  const ir::Expr start = look_up(m, {PackingTable::Kind::Sequences, axis}, {0, sequence}, tokens(axis));
  return m.checked_index(m.index(start + position), tokens(axis), ir::MapBuilder::kUnreported);
}

ir::Expr RaggedAxes::length_of(ir::MapBuilder& m, Id axis, const ir::Expr& sequence) {
  return look_up(m, {PackingTable::Kind::Sequences, axis}, {1, sequence}, longest(axis) + 1);
}

ir::Expr RaggedAxes::real_sequence(ir::MapBuilder& m, const ir::Expr& sequence) {
  return look_up(m, {PackingTable::Kind::Sequences, kOfInputs}, {2, sequence}, sequences());
}

ir::Expr RaggedAxes::real_length(ir::MapBuilder& m, Id axis, const ir::Expr& sequence) {
  return length_of(m, axis, sequence) * less_equal(sequence, real_sequence(m, sequence));
}

void RaggedAxes::describe(SequenceGraph& packed) const {
  ir::Graph& graph = packed.graph = remove_dead_nodes(std::move(packed.graph));
  const std::vector<std::vector<ir::Value>> users = ir::users_of(graph);
  const std::vector<ir::Value> inputs = graph.inputs;
  graph.inputs.resize(inputs.size() - tables_.size());
  for (size_t i = 0; i < tables_.size(); ++i) {
    const ir::Value input = std::span(inputs).last(tables_.size())[i];
    if (users[input].empty()) continue;
    graph.nodes[input].primitive = ir::Input{static_cast<int>(graph.inputs.size())};
    graph.inputs.push_back(input);
    packed.terms.tables.push_back(tables_[i]);
  }

  packed.terms.axes = axes_;
  const ir::Substitution in_a_request = [&](const ir::Atom&) { return packed.terms.length; };
  for (const RaggedAxis& axis : std::span(axes_).subspan(1))
    packed.terms.guards.push_back(less(0, substitute(axis.length, in_a_request)));
}

}  // namespace lw::passes
