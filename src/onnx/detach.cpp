// The field numbers are those of onnx.proto.
#include "onnx/detach.h"

#include "onnx/message.h"
#include "onnx/read/storage.h"
#include "onnx/read/wire.h"

namespace lw::onnx {
namespace {

class Detacher {
 public:
  explicit Detacher(const Storage& storage) : storage_(storage) {}

  DetachedModel run(std::string_view model) && {
    enum Field : uint8_t { kGraph = 7, kFunction = 25 };
    Message out;
    for (Fields fields(model); fields.next();) {
      if (fields.number() == kGraph) {
        const std::string graph = detach_graph(fields.bytes(), Place::Main);
        out.add(kGraph, graph + hoisted_.take());
      } else if (fields.number() == kFunction) {
        constexpr uint32_t kNode = 7;
        constexpr uint32_t kDefault = 11;
        out.add(kFunction, rewrite(fields.bytes(), {kNode, kDefault}, [&](uint32_t field, std::string_view inner) {
                  return field == kNode ? detach_node(inner, Place::Function)
                                        : detach_attribute(inner, Place::Function);
                }));
      } else {
        out.add_fields(fields.encoded());
      }
    }
    return {out.take(), std::move(weights_)};
  }

 private:
  enum class Place : uint8_t { Main, Subgraph, Function };
  enum TensorField : uint8_t { kDims = 1, kDataType = 2, kName = 8, kRawData = 9, kExternal = 13, kLocation = 14 };

  std::string detach_graph(std::string_view graph, Place place) {
    enum Field : uint8_t { kNode = 1, kInitializer = 5, kSparseInitializer = 15 };
    Message aliases;
    Message out;
    for (Fields fields(graph); fields.next();) {
      if (fields.number() == kNode) {
        out.add(kNode, detach_node(fields.bytes(), place == Place::Main ? Place::Subgraph : place));
      } else if (fields.number() == kSparseInitializer) {
        out.add(kSparseInitializer, detach_sparse(fields.bytes()));
      } else if (fields.number() != kInitializer) {
        out.add_fields(fields.encoded());
      } else if (const std::string_view tensor = fields.bytes(); place == Place::Function || !is_supplied(tensor)) {
        out.add(kInitializer, embed(tensor));
      } else if (const std::string_view name = find_field(tensor, kName).value_or(""); place == Place::Main) {
        out.add(kInitializer, supply(tensor, std::string(name)));
      } else {
        // Only the main graph's can be supplied, and an encoded model holds no more than 2 GiB.
        enum NodeField : uint8_t { kInput = 1, kOutput = 2, kOpType = 4 };
        const std::string outer = text("{} (weight {})", name, weights_.size());
        hoisted_.add(kInitializer, supply(tensor, outer));
        aliases.add(kNode, Message().add(kInput, outer).add(kOutput, name).add(kOpType, "Identity").bytes());
      }
    }
    return aliases.add_fields(out.bytes()).take();
  }

  // `place` is that of the node's subgraphs.
  std::string detach_node(std::string_view node, Place place) {
    constexpr uint32_t kAttribute = 5;
    return rewrite(node, {kAttribute},
                   [&](uint32_t, std::string_view inner) { return detach_attribute(inner, place); });
  }

  std::string detach_attribute(std::string_view attribute, Place place) {
    enum Field : uint8_t { kTensor = 5, kGraph = 6, kTensors = 10, kGraphs = 11, kSparse = 22 };
    return rewrite(attribute, {kTensor, kGraph, kTensors, kGraphs, kSparse},
                   [&](uint32_t field, std::string_view inner) {
                     if (field == kGraph || field == kGraphs) return detach_graph(inner, place);
                     return field == kSparse ? detach_sparse(inner) : embed(inner);
                   });
  }

  std::string detach_sparse(std::string_view sparse) const {
    enum Field : uint8_t { kValues = 1, kIndices = 2 };
    return rewrite(sparse, {kValues, kIndices}, [&](uint32_t, std::string_view inner) { return embed(inner); });
  }

  bool is_supplied(std::string_view tensor) const {
    // ONNX Runtime infers shapes from small initializers, and numbers the latest types in more than one way.
    constexpr size_t kLeastBytes = 1024;
    const auto data = storage_.external_bytes(tensor);
    return data && data->size() >= kLeastBytes && integer_field(tensor, kDataType) <= static_cast<int>(DType::Int4);
  }

  std::string embed(std::string_view tensor) const {
    const auto data = storage_.external_bytes(tensor);
    if (!data) return std::string(tensor);
    Message out;
    for (Fields fields(tensor); fields.next();) {
      if (fields.number() != kExternal && fields.number() != kLocation) out.add_fields(fields.encoded());
    }
    return out.add(kRawData, {reinterpret_cast<const char*>(data->data()), data->size()}).take();
  }

  // Gives the tensor under that name, still marked as external.
  std::string supply(std::string_view tensor, const std::string& name) {
    Shape shape;
    for (Fields fields(tensor); fields.next();) {
      if (fields.number() == kDims) fields.append_to(shape);
    }
    weights_.push_back(
        {name, static_cast<int>(integer_field(tensor, kDataType)), shape, *storage_.external_bytes(tensor)});
    return rewrite(tensor, {kName}, [&](uint32_t, std::string_view) { return name; });
  }

  const Storage& storage_;
  Message hoisted_;  // initializers for the main graph
  std::vector<DetachedModel::Weight> weights_;
};

}  // namespace

DetachedModel detach(std::string_view encoded, const Document& document) {
  return Detacher(*document.storage).run(encoded);
}

}  // namespace lw::onnx
