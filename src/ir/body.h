// The scalar program that computes one element of a map.
#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"
#include "ir/op.h"

namespace lw::ir {

struct Instruction {
  Op op = Op::Constant;
  DType type = DType::Float32;
  std::vector<int> args;  // earlier instructions; the last one of a Load or CheckedIndex may be a mask
  Dims index;             // Index: its expression. Load: the element. CheckedIndex: the extent.
  int target = 0;         // Load, Store: the operand. CheckedIndex: the check. Reduce, Scan: the Op that combines.
  Number constant{0};

  friend bool operator==(const Instruction& a, const Instruction& b);
  uint64_t hash() const;
  bool uses_variable(int id) const;
};

// In single-assignment form, without dead instructions. Variable i is the index along axis i.
struct Body {
  std::vector<Instruction> instructions;

  const Instruction& result() const { return instructions.back(); }
  const Instruction& operator[](int id) const { return instructions[id]; }
  int size() const { return static_cast<int>(instructions.size()); }

  // Whether it only moves elements: one load at an index that does not depend on data.
  bool is_view() const { return size() == 1 && result().op == Op::Load; }

  // With this instruction as its result. Those before it that it does not need stay.
  Body up_to(int id) const { return {{instructions.begin(), instructions.begin() + id + 1}}; }

  // Of the operands that it loads, among `count`.
  std::vector<DType> operand_types(size_t count) const;

  friend bool operator==(const Body& a, const Body& b) = default;
};

// The instructions whose values this one reads, as arguments or inside its index.
std::vector<int> dependencies_of(const Instruction& instruction);

// For each instruction, whether it is a source or depends on one. `through_reductions` says whether a Reduce passes
// that on.
std::vector<bool> depends_on(const Body& body, const std::function<bool(const Instruction&)>& is_source,
                             bool through_reductions = true);

}  // namespace lw::ir
