// What a request must have in common with the one that a variant was compiled for.
#pragma once

#include <functional>

#include "ir/expr.h"
#include "onnx/value_type.h"

namespace lw::onnx {

// The contents of the value at this position, in host memory; nothing where only its shape is known.
using Contents = std::function<std::optional<Tensor>(size_t value)>;

// One request's numbers for the symbols, and its contents.
struct Sample {
  std::vector<int64_t> sizes;
  Contents contents;
};

// A symbol that is broadcast against another is taken to equal it, or else to be 1. Allowing for both would lengthen
// every later size, and hide the model's structure from the passes.
struct Tie {
  int64_t symbol = 0;
  int64_t other = 0;
  bool is_one = false;  // and the other is not

  bool holds(std::span<const int64_t> sizes) const {
    return is_one ? sizes[symbol] == 1 && sizes[other] != 1 : sizes[symbol] == sizes[other];
  }
};

struct Guards {
  // A small tensor that decides a shape or an axis. Its free elements are further sizes, which any number from
  // `least` on fits.
  struct Pin {
    size_t value = 0;
    Tensor example;
    std::vector<bool> is_free;
    int64_t least = 1;
  };

  std::vector<size_t> symbols;  // the request's symbol for each size of the graph; the pins' free elements follow
  std::vector<Tie> ties;
  std::vector<Pin> pins;
  std::vector<std::pair<ir::Expr, int64_t>> equalities;
  bool is_from_sample = false;  // otherwise they are what is likely

  bool is_empty() const { return ties.empty() && pins.empty() && equalities.empty(); }

  // The sizes of the graph, if the request passes. Without a request, what is likely passes.
  std::optional<std::vector<int64_t>> check(const Sample* sample) const;
};

// The element, if a free size can stand for it.
std::optional<int64_t> size_at(const Tensor& tensor, int64_t position, int64_t least);

}  // namespace lw::onnx
