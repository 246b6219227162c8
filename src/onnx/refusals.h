#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/document.h"

namespace lw::onnx {

// What the engine cannot run in a model. Nodes that are refused for one reason share a line.
class Refusals {
 public:
  void add(std::string line) { entries_.push_back({std::move(line), "", 1}); }

  void add(const Node& node, const std::string& reason) {
    const auto [found, is_new] = positions_.try_emplace({node.op_type, reason}, entries_.size());
    if (is_new) entries_.push_back({reason, describe(node), 0});
    ++entries_[found->second].count;
  }

  std::vector<std::string> lines() const {
    std::vector<std::string> lines;
    for (const Entry& entry : entries_) {
      if (entry.example.empty()) {
        lines.push_back(entry.reason);
      } else if (entry.count == 1) {
        lines.push_back(text("{}: {}", entry.example, entry.reason));
      } else {
        lines.push_back(text("{} and {} more: {}", entry.example, entry.count - 1, entry.reason));
      }
    }
    return lines;
  }

 private:
  struct Entry {
    std::string reason;
    std::string example;
    int count;
  };

  std::vector<Entry> entries_;
  std::map<std::pair<std::string_view, std::string>, size_t> positions_;
};

}  // namespace lw::onnx
