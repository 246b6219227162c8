#include "onnx/refusals.h"

#include <algorithm>

namespace lw::onnx {

std::vector<std::string> Refusals::lines() const {
  std::map<std::pair<std::string_view, std::string_view>, size_t> positions;
  std::vector<std::pair<const Entry*, int>> groups;  // the first entry, and how many more there are
  for (const Entry& entry : entries_) {
    const auto [found, is_new] =
        positions.try_emplace({entry.node == nullptr ? "" : entry.node->op_type, entry.reason}, groups.size());
    if (is_new) groups.emplace_back(&entry, -1);
    ++groups[found->second].second;
  }
  std::vector<std::string> lines;
  lines.reserve(groups.size());
  for (const auto& [entry, more] : groups) {
    lines.push_back(entry->node == nullptr ? entry->reason
                                           : text("{}{}: {}", describe(*entry->node),
                                                  more == 0 ? "" : text(" and {} more", more), entry->reason));
  }
  return lines;
}

std::vector<std::string> Refusals::lines_about(const std::vector<const Node*>& nodes) const {
  Refusals chosen;
  for (const Node* node : nodes) {
    const auto found = std::ranges::find(entries_, node, &Entry::node);
    chosen.add(*node, found == entries_.end() ? "the engine cannot run all that is inside it" : found->reason);
  }
  return chosen.lines();
}

std::vector<std::string> Refusals::operators() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.node != nullptr) names.push_back(operator_name(*entry.node));
  }
  return names;
}

}  // namespace lw::onnx
