// Tensors whose contents a config.pbtxt gives: for warming up, and a sequence's first state.
#pragma once

#include <laneway/laneway.hpp>

#include "server/protocol/messages.h"

namespace lw::server {

struct Sample {
  std::string name;
  DType dtype = DType::Float32;
  Shape dims;
  double number = 0;                // in each element, unless there is a file
  std::optional<std::string> data;  // as on the wire

  bool operator==(const Sample&) const = default;
};

// With `rows`, it gets a first axis, and repeats its contents along it.
laneway::Tensor tensor_of(const Sample& sample, std::optional<int64_t> rows);

// It borrows the data, unless that is strings.
laneway::Tensor lend(const WireTensor& input);

}  // namespace lw::server
