// Copying instructions into a BodyBuilder and out of it.
#include <algorithm>

#include "ir/body_builder.h"

namespace lw::ir {

Scalar BodyBuilder::inline_body(const Body& body, std::span<const Expr> index, const LoadHandler& load,
                                std::optional<Scalar> mask, std::span<const int> operands) {
  std::vector<Scalar> values(body.size());
  std::vector<Expr> data_indices(body.size());
  const Substitution rename = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == AtomKind::Size) return std::nullopt;
    return atom.kind == AtomKind::Variable ? index[atom.id] : data_indices[atom.id];
  };

  for (int id = 0; id < body.size(); ++id) {
    const Instruction& in = body[id];
    const auto arg = [&](size_t i) { return values[in.args[i]]; };
    const auto needed = [&](size_t mask_position) -> std::optional<Scalar> {
      if (in.args.size() <= mask_position) return mask;
      return mask ? binary(Op::And, *mask, arg(mask_position)) : arg(mask_position);
    };
    Dims at;
    for (const Expr& e : in.index) at.push_back(e.varies() ? substitute(e, rename) : e);

    Scalar& value = values[id];
    switch (in.op) {
      case Op::Constant: value = constant(in.constant, in.type); break;
      case Op::Index: value = this->index(at[0], in.type); break;
      case Op::Load: {
        const std::optional<Scalar> where = needed(0);
        value = where && is_constant(*where, 0) ? constant(0.0, in.type) : load(in.target, at, where);
        if (!in.args.empty() && where) value = select(*where, value, constant(0.0, in.type));
        break;
      }
      case Op::CheckedIndex:
        if (at[0] == 0) {  // from `checked`, which reads its value
          value = add_checked_index(arg(0), 0, in.target, needed(1));
          data_indices[id] = Expr::data(value.id, 0);
        } else {
          data_indices[id] = checked_index(arg(0), at[0], in.target, needed(1));
        }
        break;
      case Op::Cast: value = cast(arg(0), in.type); break;
      case Op::Select: value = select(arg(0), arg(1), arg(2)); break;
      case Op::Accumulator: value = accumulator(in.type, in.target); break;
      case Op::Unmasked: value = unmasked(arg(0), arg(1), at, in.constant.real); break;
      case Op::Store: value = store_operand(operands[in.target], at[0], arg(0), arg(1)); break;
      case Op::Reduce:
      case Op::Scan: value = over_columns(in.op, static_cast<Op>(in.target), arg(0)); break;
      default: value = is_unary(in.op) ? unary(in.op, arg(0)) : binary(in.op, arg(0), arg(1));
    }
  }
  return values.back();
}

Scalar BodyBuilder::inline_body(const Body& body, std::span<const Expr> index, std::span<const int> operands) {
  const std::vector<DType> types = body.operand_types(operands.size());
  const auto load = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
    return load_operand(operands[operand], types[operand], at, mask);
  };
  return inline_body(body, index, load, {}, operands);
}

Body BodyBuilder::finish(Scalar result, std::vector<int>& operands) const {
  std::vector<bool> live(result.id + 1);
  live[result.id] = true;
  for (int id = result.id; id >= 0; --id) {
    if (!live[id]) continue;
    for (const int dependency : dependencies_of(instructions_[id])) live[dependency] = true;
  }

  Body body;
  operands.clear();
  std::vector<int> new_ids(live.size());
  const Substitution renumber = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::Data) return std::nullopt;
    return Expr::data(new_ids[atom.id], atom.args[0]);
  };
  for (int id = 0; id <= result.id; ++id) {
    if (!live[id]) continue;
    new_ids[id] = body.size();
    Instruction& in = body.instructions.emplace_back(instructions_[id]);
    for (int& arg : in.args) arg = new_ids[arg];
    for (Expr& e : in.index) {
      if (e.contains([](const Atom& atom) { return atom.kind == AtomKind::Data; })) e = substitute(e, renumber);
    }
    if (in.op == Op::Load || in.op == Op::Store) {
      auto slot = std::ranges::find(operands, in.target);
      if (slot == operands.end()) slot = operands.insert(slot, in.target);
      in.target = static_cast<int>(slot - operands.begin());
    }
  }
  return body;
}

}  // namespace lw::ir
