#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace lw::passes {

// A shape or an index with a new first axis.
inline ir::Dims with_first(const ir::Expr& first, ir::Dims rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

// Builds a new graph from an old one, node by node.
class Rewriter {
 public:
  // Gives the new value that stands for an old one, or nothing to have the node copied.
  using Rule = std::function<std::optional<ir::Value>(ir::Value)>;

  explicit Rewriter(const ir::Graph& graph);

  // Constants are copied first and never shown to the rule, so that it may use any of them.
  // `finish` may change the outputs, which it gets as new values.
  ir::Graph run(const Rule& rule, const std::function<void(std::vector<ir::Value>&)>& finish = {}) &&;

  ir::Builder& builder() { return builder_; }
  bool is_constant(ir::Value old) const { return constant_[old]; }
  const std::vector<bool>& constants() const { return constant_; }

  // The new value for an old one that has been passed.
  ir::Value operator[](ir::Value old) const { return renamed_[old]; }

 private:
  ir::Value copy(const ir::Node& node);

  const ir::Graph& graph_;
  std::vector<bool> constant_;
  ir::Builder builder_;
  std::vector<ir::Value> renamed_;
};

}  // namespace lw::passes
