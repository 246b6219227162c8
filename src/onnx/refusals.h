#pragma once

#include <string>
#include <vector>

#include "onnx/document.h"

namespace lw::onnx {

inline bool is_standard(const Node& node, std::string_view op_type) {
  return node.domain.empty() && node.op_type == op_type;
}

// With its domain.
inline std::string operator_name(const Node& node) {
  return text("{}{}{}", printable(node.domain), node.domain.empty() ? "" : ".", printable(node.op_type));
}

// What the engine cannot run in a model.
class Refusals {
 public:
  void add(std::string line) { entries_.push_back({nullptr, std::move(line)}); }
  void add(const Node& node, std::string reason) { entries_.push_back({&node, std::move(reason)}); }
  void add(const Refusals& others) { entries_.insert(entries_.end(), others.entries_.begin(), others.entries_.end()); }
  bool is_empty() const { return entries_.empty(); }

  // Nodes that are refused for one reason share a line.
  std::vector<std::string> lines() const;

  // For these nodes only, with the first reason for each.
  std::vector<std::string> lines_about(const std::vector<const Node*>& nodes) const;

  // One for each refusal of a node.
  std::vector<std::string> operators() const;

 private:
  struct Entry {
    const Node* node;
    std::string reason;
  };

  std::vector<Entry> entries_;
};

}  // namespace lw::onnx
