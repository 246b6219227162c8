#pragma once

#include <set>

#include "ort_plugin/graph.h"

namespace lw::plugin {

struct Partition {
  std::vector<Nodes> groups;   // each becomes one model; no path leaves a group and enters it again
  std::set<std::string> left;  // the operators of the other nodes
};

// The fewest groups that hold all the nodes that the engine runs.
Partition partition(const Ort::ConstGraph& graph, bool takes_control_flow);

}  // namespace lw::plugin
