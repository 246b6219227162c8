#pragma once

#include "onnx/document.h"

namespace lw::onnx {

// Whether the node's own operator may draw random numbers.
bool is_random(const Node& node);

// Whether the node, its subgraphs or the function that it calls may.
bool draws_numbers(const Node& node, const Document& document);
bool draws_numbers(const Graph& graph, const Document& document);

// Gives each random node that has no seed one that follows from `seed`. ONNX Runtime would use the node's position,
// which is the same in any two regions. `encoded` is the document's model, or one that is made of its nodes.
std::string with_seeds(std::string_view encoded, const Document& document, uint64_t seed);

}  // namespace lw::onnx
