// The field numbers are those of onnx.proto.
#include "onnx/random_nodes.h"

#include <algorithm>
#include <random>

#include "onnx/message.h"
#include "onnx/operators/table.h"
#include "onnx/refusals.h"

namespace lw::onnx {
namespace {

class Seeder {
 public:
  Seeder(const Document& document, uint64_t seed) : document_(document), seeds_(seed) {}

  std::string run(std::string_view model) && {
    constexpr uint32_t kGraph = 7;
    const std::string seeded =
        rewrite(model, {kGraph}, [&](uint32_t, std::string_view graph) { return seed_graph(graph); });
    return seeded + copies_.take();
  }

 private:
  std::string seed_graph(std::string_view graph) {
    constexpr uint32_t kNode = 1;
    return rewrite(graph, {kNode}, [&](uint32_t, std::string_view node) { return seed_node(node); });
  }

  std::string seed_node(std::string_view message) {
    enum Field : uint8_t { kInput = 1, kOpType = 4, kAttribute = 5, kDomain = 7, kOverload = 8 };
    enum AttributeField : uint8_t { kName = 1, kFloat = 2, kGraph = 6, kGraphs = 11, kKind = 20 };
    Node node{.op_type = find_field(message, kOpType).value_or(""),
              .domain = canonical_domain(find_field(message, kDomain).value_or("")),
              .overload = find_field(message, kOverload).value_or("")};
    for (Fields fields(message); fields.next();) {
      if (fields.number() == kInput) node.inputs.push_back(fields.bytes());
    }
    const Function* function = document_.function_called_by(node);
    bool has_seed = false;
    Message out;
    out.add_fields(rewrite(message, {kOpType, kAttribute}, [&](uint32_t field, std::string_view inner) {
      if (field == kOpType) {
        const bool is_copied = function != nullptr && draws_numbers(function->body, document_);
        return is_copied ? copy_function(*function) : std::string(inner);
      }
      has_seed = has_seed || find_field(inner, kName) == "seed";
      return rewrite(inner, {kGraph, kGraphs}, [&](uint32_t, std::string_view graph) { return seed_graph(graph); });
    }));
    if (has_seed || !is_random(node)) return out.take();
    constexpr uint64_t kExactFloats = uint64_t{1} << 24U;
    Message seed;
    seed.add(kName, "seed").add_float(kFloat, static_cast<float>(seeds_() % kExactFloats));
    return out.add(kAttribute, seed.add_integer(kKind, static_cast<int>(AttributeKind::Float)).bytes()).take();
  }

  // Each call needs seeds of its own. Gives the copy's name.
  std::string copy_function(const Function& function) {
    constexpr uint32_t kModelFunction = 25;
    enum Field : uint8_t { kName = 1, kNode = 7 };
    std::string name = text("{}_call_{}", find_field(function.bytes, kName).value_or(""), calls_++);
    const std::string copy = rewrite(function.bytes, {kName, kNode}, [&](uint32_t field, std::string_view inner) {
      return field == kName ? name : seed_node(inner);
    });
    copies_.add(kModelFunction, copy);
    return name;
  }

  const Document& document_;
  std::mt19937_64 seeds_;
  Message copies_;
  int calls_ = 0;
};

}  // namespace

bool is_random(const Node& node) {
  constexpr size_t kTrainingMode = 2;
  if (is_standard(node, "Dropout")) return node.inputs.size() > kTrainingMode && !node.inputs[kTrainingMode].empty();
  return is_random(node.domain, node.op_type);
}

bool draws_numbers(const Node& node, const Document& document) { return document.runs(node, is_random); }

bool draws_numbers(const Graph& graph, const Document& document) { return document.runs(graph, is_random); }

std::string with_seeds(std::string_view encoded, const Document& document, uint64_t seed) {
  return Seeder(document, seed).run(encoded);
}

}  // namespace lw::onnx
