#include "ir/body.h"

#include <algorithm>
#include <bit>

namespace lw::ir {

bool operator==(const Instruction& a, const Instruction& b) {
  return a.op == b.op && a.type == b.type && a.target == b.target && a.args == b.args && a.index == b.index &&
         std::bit_cast<uint64_t>(a.constant) == std::bit_cast<uint64_t>(b.constant);
}

uint64_t Instruction::hash() const {
  uint64_t result = mix_hash(static_cast<uint64_t>(op) << 8U | static_cast<uint64_t>(type), target);
  for (const int arg : args) result = mix_hash(result, arg);
  for (const Expr& e : index) result = mix_hash(result, e.hash());
  return mix_hash(result, std::bit_cast<uint64_t>(constant));
}

bool Instruction::uses_variable(int id) const {
  return std::ranges::any_of(index, [id](const Expr& e) { return e.uses_variable(id); });
}

std::vector<DType> Body::operand_types(size_t count) const {
  std::vector<DType> types(count);
  for (const Instruction& in : instructions) {
    if (in.op == Op::Load) types[in.target] = in.type;
  }
  return types;
}

std::vector<int> dependencies_of(const Instruction& instruction) {
  std::vector<int> ids = instruction.args;
  for (const Expr& e : instruction.index) {
    if (!e.varies()) continue;
    e.contains([&](const Atom& atom) {
      if (atom.kind == AtomKind::Data) ids.push_back(atom.id);
      return false;
    });
  }
  return ids;
}

std::vector<bool> depends_on(const Body& body, const std::function<bool(const Instruction&)>& is_source,
                             bool through_reductions) {
  std::vector<bool> depends(body.size());
  for (int id = 0; id < body.size(); ++id) {
    const Instruction& in = body[id];
    depends[id] = is_source(in) || ((through_reductions || in.op != Op::Reduce) &&
                                    std::ranges::any_of(dependencies_of(in), [&](int used) { return depends[used]; }));
  }
  return depends;
}

}  // namespace lw::ir
