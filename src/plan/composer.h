#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/body_builder.h"
#include "plan/layout.h"
#include "plan/plan.h"

namespace lw::plan {

// Where a stored value lies.
struct Storage {
  BufferId buffer = 0;
  AxisOrder order;
};

// Writes the body of one kernel, by inlining nodes until it reaches values that are stored.
class Composer {
 public:
  // `storage` has an entry for each value that is in memory by now. Reductions run over `column`, and `gemm`, if
  // given, is the body's Accumulator, perhaps in pairs.
  Composer(const ir::Graph& graph, const std::vector<std::optional<Storage>>& storage, ir::Expr column = 0,
           std::optional<ir::Value> gemm = {}, bool takes_pairs = false)
      : graph_(graph), storage_(storage), column_(std::move(column)), gemm_(gemm), takes_pairs_(takes_pairs) {}

  ir::Scalar element(ir::Value value, const ir::Dims& index, std::optional<ir::Scalar> mask = {});
  ir::Scalar inline_body(const ir::Body& body, std::span<const ir::Value> operands, const ir::Dims& index,
                         std::optional<ir::Scalar> mask = {});

  // Its loads have flat positions, and `reads` gets their buffers.
  ir::Body finish(ir::Scalar result, std::vector<BufferId>& reads) const { return body_.finish(result, reads); }

 private:
  struct Computed {
    ir::Dims index;
    int mask = -1;
    ir::Scalar result;
  };

  ir::Scalar compute(const ir::Node& node, const ir::Dims& index, std::optional<ir::Scalar> mask);

  const ir::Graph& graph_;
  const std::vector<std::optional<Storage>>& storage_;
  ir::Expr column_;
  std::optional<ir::Value> gemm_;
  bool takes_pairs_;
  ir::BodyBuilder body_;
  std::multimap<ir::Value, Computed> computed_;  // without it, a chain of diamonds takes exponential time
};

}  // namespace lw::plan
