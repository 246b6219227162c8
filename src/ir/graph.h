// A model as a list of primitives, each with one result.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "base/precision.h"
#include "base/tensor.h"
#include "ir/body.h"
#include "ir/routines.h"

namespace lw::ir {

// The position in Graph::nodes of the node that computes a tensor.
using Value = int;

struct Input {
  int position = 0;
  bool operator==(const Input&) const = default;
};

struct Constant {
  Tensor tensor;  // its elements are read through `resident`
  // Small constants compare by contents, and large ones by address.
  bool operator==(const Constant& other) const;
  uint64_t hash() const;
};

// Each element is a function of its index: pointwise arithmetic, broadcast, transpose, slice, concat, pad, gather.
struct Map {
  Body body;
  bool operator==(const Map&) const = default;
};

// Reduced axes stay, with size 1.
struct Reduce {
  Op combine = Op::Add;    // Add, Mul, Min or Max
  std::vector<int> axes;   // ascending
  bool is_ragged = false;  // as reduce_ragged makes it
  bool operator==(const Reduce&) const = default;
};

// Inclusive, from the front.
struct Scan {
  Op combine = Op::Add;
  int axis = 0;
  bool operator==(const Scan&) const = default;
};

// A matmul or a convolution has operands of its own float type, or gives int32 from int8 or uint8 by int8, or float32
// from uint8 by uint8, which are then codes of FP8.

// How far the float32 operands of a product may be rounded, whatever precision the model is loaded with.
enum class LeastPrecision : uint8_t { Half, Tf32, Float32 };

// Up to this length of the inner axis, float32 arithmetic takes less time than storing its result.
constexpr int64_t kLongestShortK = 16;

// [batch, heads, m, k] by [batch, heads, n, k] gives [batch, heads, m, n].
struct MatMul {
  LeastPrecision least_precision = LeastPrecision::Half;
  bool operator==(const MatMul&) const = default;
};

// A third spatial axis. Its planes lie among the images, and its taps among the rows of a window.
struct Depth {
  Expr planes;  // of each volume
  Expr result_planes;
  Expr pad_before;
  Expr pad_after;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  bool operator==(const Depth&) const = default;
};

// Channels last: [n, h, w, c] by [out, kh, kw, c / groups] gives [n, oh, ow, out].
struct Conv {
  std::array<int64_t, 2> strides{1, 1};
  std::array<int64_t, 2> dilations{1, 1};
  std::array<Expr, 2> pads_before;
  std::array<Expr, 2> pads_after;
  int64_t groups = 1;
  LeastPrecision least_precision = LeastPrecision::Half;
  bool is_packed = false;  // the image holds several requests, so no result may depend on what is outside its window
  // Each group may be several of the model's, whose filters have zeros for each other's channels. Those come first.
  int64_t joined_groups = 1;
  int64_t own_channels = 0;    // of each of them
  std::optional<Depth> depth;  // only with one group

  // All of its fields that can depend on a request's sizes.
  std::vector<Expr*> sizes();
  bool has_size(const std::function<bool(const Expr&)>& is_it) const;
  bool operator==(const Conv&) const = default;
};

// The rows of attention whose weights are zeros rather than NaN: those with no score above -inf, or all whose softmax
// is NaN. The weights still multiply the values, so a NaN there shows.
enum class ZeroedRows : uint8_t { None, Masked, Nan };

// The keys and values of earlier tokens, which lie in pages outside the plan. A page has an entry for each of its
// tokens. A table of int64 says how many tokens there are, and then gives the address of each page. Sizes are in
// elements.
struct Past {
  // Where the features of a head start in an entry: at `offset` + head * `pitch`.
  struct Place {
    int64_t offset = 0;
    int64_t pitch = 0;
    bool operator==(const Place&) const = default;
  };

  Expr tokens;  // at most so many
  int64_t page_tokens = 0;
  int64_t entry = 0;
  Place keys;
  Place values;
  bool operator==(const Past&) const = default;
};

// The weights of attention as whole multiples of `step`, of which there are at most `most`. NaN gives 0.
struct WeightSteps {
  float step = 0;
  float most = 0;
  bool operator==(const WeightSteps&) const = default;
};

// softmax(score(q k^T)) v, on q, k and v of [batch, heads, tokens, features]. Further operands belong to `score`,
// which is indexed by [batch, head, query, key], numbers its operands from 0, and reads q k^T as its Accumulator.
// With fewer heads of keys and values, neighbouring heads of queries share one.
struct Attention {
  Body score;
  ZeroedRows zeroed_rows = ZeroedRows::None;
  // Its tokens are several sequences, and each attends to itself alone. The last operand is then
  // int32 [sequences + 1]: where each starts, and where the last ends. Later tokens get no result.
  bool is_packed = false;
  LeastPrecision least_precision = LeastPrecision::Half;
  // These keys come before the operand's, with no gap. The last operand then has a table for each batch entry.
  std::optional<Past> past;
  std::optional<WeightSteps> weight_steps;
  bool operator==(const Attention&) const = default;
};

using Primitive = std::variant<Input, Constant, Map, Reduce, Scan, MatMul, Conv, Attention, Sort, Scatter, Suppress,
                               Recurrence, Fourier, DoubleMatMul>;

struct Node {
  Primitive primitive;
  std::vector<Value> operands;
  DType dtype = DType::Float32;
  Dims shape;
  std::string origin;  // the model's node that this comes from, for messages; printable

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&primitive);
  }
  bool is_view() const { return as<Map>() != nullptr && as<Map>()->body.is_view(); }
  bool is_ragged() const { return as<Reduce>() != nullptr && as<Reduce>()->is_ragged; }
  bool is_routine() const;
  // Of a routine: the operands that have rows, which come first.
  std::span<const Value> operands_with_rows() const;
  // Matmul, convolution and attention read their main operands from memory rather than computing them in place.
  int main_operand_count() const;
  LeastPrecision least_precision() const;
  int rank() const { return static_cast<int>(shape.size()); }
};

// Something that a request's sizes must satisfy. Each {} in `message` stands for the next of `values`.
struct Requirement {
  Expr condition;
  std::string origin;
  std::string message;
  Dims values;

  std::string explain(const std::function<std::string(const Expr&)>& show) const;
};

// Throws InvalidInput where the sizes break one. The message shows as many sizes as have names.
void check_requirements(std::span<const Requirement> requirements, std::span<const std::string> size_names,
                        std::span<const int64_t> sizes);

// "batch=1, sequence=128"
std::string describe_sizes(std::span<const std::string> names, std::span<const int64_t> sizes);

// What a CheckedIndex guards: an index, or a condition on data if there is a `message`.
struct IndexCheck {
  std::string origin;
  std::string source;  // the model's name for the tensor of indices; printable
  Expr extent;
  std::string message;  // printable; a {} stands for the offending number
};

struct Graph {
  std::vector<Node> nodes;  // operands come before their users
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::optional<size_t> random_key;     // which of the inputs is no tensor of the model's, but the run's RandomKey
  std::vector<std::string> size_names;  // printable
  std::vector<Requirement> requirements;
  std::vector<IndexCheck> checks;

  const Node& operator[](Value value) const { return nodes[value]; }
  int size() const { return static_cast<int>(nodes.size()); }
};

// What an attention's score function is indexed by.
Dims score_shape(const Graph& graph, const Node& attention);

// How a product's main operands of `type` are stored.
DType operand_type(const Node& product, DType type, Precision precision);

// For each value, the nodes that read it, once each.
std::vector<std::vector<Value>> users_of(const Graph& graph);

// Whether the node turns a large tensor of 8-bit integers into floats.
bool widens_bytes(const Graph& graph, const Node& node);

// For each value, whether it is computed once, ahead of all requests. Weights that are stored in 8 bits stay so.
// docs/limits.md says how much is computed. Loading computes no product, unless the caller means to expand it.
std::vector<bool> find_constants(const Graph& graph, const std::function<bool(const Node&)>& may_fold_product = {});

// Throws Internal if the graph breaks a rule stated in this file.
void verify(const Graph& graph);

std::string to_string(const Body& body, std::span<const std::string> operand_names,
                      std::span<const std::string> size_names = {});
std::string to_string(const Graph& graph);

}  // namespace lw::ir
