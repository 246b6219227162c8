// Which of a model's inputs and outputs are state, and which inputs a session can supply.
#pragma once

#include <array>
#include <optional>

#include "base/tensor.h"

namespace lw::state {

// As a caller names it. Without an axis, the output replaces the input.
struct NamedPair {
  std::string input;
  std::string output;
  std::optional<int> axis;

  auto operator<=>(const NamedPair&) const = default;
};

// The caches: tensors that have tokens along an axis.
enum CacheId : uint8_t {
  kAppended,  // each run adds its own
  kEncoded,   // an encoder's, which the first run sets
  kCaches
};

struct StateTensor {
  size_t input = 0;
  std::optional<size_t> output;  // without one, the input is remembered once it has been given
  DType dtype = DType::Float32;

  // Of a cache's tensor.
  int axis = 0;
  Shape token_shape;  // with 1 along the axis
  size_t offset = 0;  // in a token's entry, in bytes

  size_t token_bytes() const { return Tensor{dtype, token_shape}.bytes(); }
  Shape shape_with(int64_t tokens) const;
};

// A token's entry holds its part of each tensor.
struct CacheLayout {
  std::vector<StateTensor> tensors;
  size_t entry_bytes = 0;
  int64_t page_tokens = 0;

  bool has_one_type() const;
};

// What follows from the lengths alone.
enum class Supply : uint8_t { None, Mask, EncoderMask, Positions, HasPast };

struct Layout {
  // Without `named`, pairs are found by their names, and there may be none. Throws InvalidArgument.
  Layout(const Signature& signature, std::span<const NamedPair> named);

  bool has_state() const { return !caches[kAppended].tensors.empty() || !whole.empty(); }

  std::array<CacheLayout, kCaches> caches;
  std::vector<StateTensor> whole;  // the others

  std::optional<size_t> tokens;         // the input that has the new ones, along its second axis
  std::optional<size_t> encoder_state;  // and the one that has the encoder's
  std::vector<Supply> supplies;         // by input
  std::vector<bool> may_be_absent;      // by input
  std::vector<bool> is_cached;          // by input
  std::vector<bool> is_state;           // by output
};

}  // namespace lw::state
