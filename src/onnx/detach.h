// ONNX Runtime would read a model's external data from its files again, and map them.
#pragma once

#include "onnx/document.h"

namespace lw::onnx {

// An encoded model that needs no file.
struct DetachedModel {
  // An initializer of the main graph whose elements the loader supplies. The others are in `bytes`.
  struct Weight {
    std::string name;
    int element_type = 0;
    Shape shape;
    std::span<const std::byte> bytes;  // packed, as in the file
  };

  std::string bytes;
  std::vector<Weight> weights;
};

// `encoded` is the document's model, or one that is made of its nodes and tensors.
DetachedModel detach(std::string_view encoded, const Document& document);

}  // namespace lw::onnx
