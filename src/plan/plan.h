// A model as a list of launches over buffers. One plan serves every input shape, and never changes.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/precision.h"
#include "ir/graph.h"
#include "passes/packing.h"
#include "passes/row_independence.h"

namespace lw::plan {

using BufferId = int;

enum class BufferKind : uint8_t { Input, Output, Intermediate, Constant };

constexpr int kRangeSlots = 512;

struct Buffer {
  BufferKind kind = BufferKind::Intermediate;
  DType dtype = DType::Float32;  // as stored
  ir::Expr count;
  bool narrowed = false;           // holds float32 values in 16 bits, saturating
  bool may_hide_overflow = false;  // a library may have left infinity or NaN here for an overflow, so its readers look
  bool only_multiplied =
      false;  // steps read it only as the right operand of matmuls, or of convolutions, that allow TF32
  std::optional<Tensor> contents;  // of a constant that the model file holds as it is needed
  std::string key;                 // of a constant: a digest of its bytes, or of how it is computed
  int range_slot = 0;              // in a run's Status, if it may overflow; far apart buffers share one

  // Weights that would overflow are not narrowed.
  bool may_overflow() const { return narrowed && dtype == DType::Float16 && kind != BufferKind::Constant; }
};

// A strided view of a buffer, in elements. The last stride is 1.
struct View {
  BufferId buffer = 0;
  ir::Expr offset;
  std::array<ir::Expr, 4> shape;
  std::array<ir::Expr, 4> strides;
};

constexpr int kRow = 0;
constexpr int kColumn = 1;

// Fused maps and reductions: a body over the variables kRow and kColumn, whose loads have flat positions.
struct Kernel {
  ir::Body body;
  std::vector<BufferId> reads;  // by the target of a load or a store
  ir::Expr rows;
  ir::Expr columns;
  BufferId output = 0;              // a score function has none
  ir::Expr position;                // where a result goes; it leaves out kColumn if there is one result a row
  std::optional<BufferId> scratch;  // for blocks that share a row, or for sums that a library cannot put in the output
  bool is_ragged = false;
  int sums_for_a_result = 1;  // 2 for an epilogue that takes them in pairs
  bool is_prologue = false;   // of the next step

  bool has(ir::Op op) const;
  bool stores_to(BufferId operand) const;
  bool works_on_rows() const { return has(ir::Op::Reduce) || has(ir::Op::Scan); }
  bool stores_once_a_row() const { return works_on_rows() && !position.uses_variable(kColumn); }
  ir::Dims index() const { return ir::loop_index(std::array{rows, columns}); }

  // For each instruction, whether its value differs between columns.
  std::vector<bool> column_values() const;

  // Of a ragged reduction: the instruction that says how many of a row's columns count, unless it has been folded away.
  std::optional<int> row_length() const;

  // Over other extents, where `old_index` gives the former row and column.
  Kernel reindexed(const ir::Expr& new_rows, const ir::Expr& new_columns, const ir::Dims& old_index) const;
};

// As ir::BlockWeights. The GEMM's right operand is then a view of the codes, which counts codes rather than bytes.
struct Quantization {
  int64_t bits = 0;
  int64_t block = 0;
  BufferId scales = 0;
  std::optional<BufferId> zeros;
};

// A matmul, or with `conv` a convolution, as the IR defines them. The epilogue's columns are the result's last axis,
// or the pairs along it.
struct Gemm {
  View left;
  View right;
  std::optional<ir::Conv> conv;
  std::array<ir::Expr, 4> shape;
  Kernel epilogue;
  bool allows_tf32 = false;
  std::optional<Quantization> quantization;
  std::optional<Kernel> prologue;  // the step before, where a GEMM of few rows can do that in its own kernel

  // Whether float32 operands are rounded at these sizes, on a GPU that has TF32. A small matmul gains nothing by it.
  bool rounds_to_tf32(std::span<const int64_t> sizes) const;
};

struct Past : ir::Past {
  BufferId tables = 0;  // an input
};

struct Attention {
  View queries;
  View keys;
  View values;
  View output;
  Kernel score;  // a row for each batch entry, head and query; a column for each key
  ir::ZeroedRows zeroed_rows = ir::ZeroedRows::None;
  std::optional<BufferId> bounds;  // of packed sequences; an input
  bool allows_tf32 = false;
  std::optional<Past> past;
  std::optional<ir::WeightSteps> weight_steps;

  // The score's Op::Unmasked, or null.
  const ir::Instruction* mask() const;

  // Where a score that is not masked is just its product times a positive number, that number.
  std::optional<float> scale() const;

  // As for a GEMM, with queries for rows.
  bool rounds_to_tf32(std::span<const int64_t> sizes) const;
};

// One of the IR's routines, over row-major buffers.
struct Routine {
  std::variant<ir::Sort, ir::Scatter, ir::Suppress, ir::Recurrence, ir::Fourier, ir::DoubleMatMul> kind;
  std::vector<BufferId> operands;
  std::vector<ir::Dims> shapes;  // of the operands
  BufferId output = 0;
  ir::Dims shape;
  BufferId scratch = 0;
  std::optional<Kernel> prologue;  // the step before, where a scatter computes its updates itself
};

struct Step {
  std::variant<Kernel, Gemm, Attention, Routine> work;
  std::string origin;

  const Routine* routine() const { return std::get_if<Routine>(&work); }
  // The kernel, the epilogue or the score function. A routine has none.
  const Kernel& kernel() const;
  std::vector<BufferId> reads() const;
  BufferId output() const;

  // That and any further ones. Several steps may each write a part of one buffer.
  std::vector<BufferId> writes() const;
  // An intermediate that lives for this step alone.
  std::optional<BufferId> scratch() const { return routine() != nullptr ? routine()->scratch : kernel().scratch; }
};

struct Port {
  std::string name;
  DType dtype = DType::Float32;
  ir::Dims shape;  // as a request sees it
  BufferId buffer = 0;
};

// How several requests run as one.
struct Batching {
  enum class Kind : uint8_t {
    None,
    Rows,     // joined along the model's own first axis
    Stacked,  // along a new one, whose size is the plan's last
  };

  Kind kind = Kind::None;
  std::vector<int> sizes;        // the ids of the sizes that count a batch's rows
  passes::RowIndependence rows;  // of the model itself, which says whether a request can be split
  std::string obstacle;          // why the kind is None
  passes::PackingTerms packing;  // where there is a packed plan
};

struct Plan {
  Precision precision = Precision::Default;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::optional<BufferId> random_key;  // a further input, which holds each request's RandomKey
  std::vector<Buffer> buffers;
  std::vector<Kernel> setup;  // computes constants from constants, once, on the host
  std::vector<Step> steps;
  std::vector<std::string> size_names;
  std::vector<ir::Requirement> requirements;
  std::vector<ir::IndexCheck> checks;
  bool may_overflow = false;  // in any of its buffers
  Batching batching;
  std::shared_ptr<const Plan> packed;  // for batches of different lengths; see packing.h

  // The constants that steps read.
  std::vector<BufferId> weights() const;
  size_t bytes_of(BufferId buffer, std::span<const int64_t> sizes = {}) const;

  // Lets go of the model file, once a device holds the weights.
  void forget_constants();
};

// Optimises the graph and plans it. The signature gives the names of inputs and outputs.
Plan make_plan(ir::Graph graph, const Signature& signature, Precision precision, bool for_batches = true);

// For a graph whose attention is optimised already, and whose requests are stacked. There must be no obstacle to that.
Plan make_stacked_plan(ir::Graph graph, const Signature& signature, Precision precision);

// With no batching, and no passes but those which depend on how batches are formed.
Plan plan_as_it_is(const ir::Graph& graph, const Signature& signature, Precision precision);

// `position` as a view, if it is affine in the axes of `shape` and the last one is dense.
std::optional<View> strided_view(BufferId buffer, const ir::Expr& position, const ir::Dims& shape);

// That of its left operand, or Float8E4M3FN where both are codes of that.
DType multiplied_type(const Plan& plan, const Gemm& gemm);

// Whether every row of the view starts and ends on a 16-byte boundary, whatever the sizes.
bool is_aligned(const Plan& plan, const View& view);

// Whether a kernel's results are all of its output, in order.
bool fills_output(const Plan& plan, const Kernel& kernel);

// The epilogue as a kernel of its own, which finds the GEMM in its scratch or else in its output.
Kernel separate_epilogue(Kernel epilogue);

// One line, for people.
std::string summarise(const Plan& plan, const Step& step);
std::string to_string(const Plan& plan);

}  // namespace lw::plan
