// The work between a pipeline's models, as primitives.
#pragma once

#include <map>
#include <optional>

#include "ir/ops.h"

namespace lw::pipeline {

using Operands = std::vector<ir::Value>;

struct Step {
  // What it has to do with lists, whose rows are the objects of one frame.
  enum class Role : uint8_t {
    Plain,
    Finds,  // its outputs are a list, and then the list's count
    Crops,  // its output is a list, with rows so large that it waits for their count
  };

  std::vector<int> ranks;            // one for each input, to assume where a wire does not tell
  std::optional<size_t> list_input;  // may be a list, and then so are the outputs
  Role role = Role::Plain;
  std::function<Operands(ir::Builder&, const Operands&)> lower;
};

// Options as text. Each of these throws InvalidArgument.
class StepOptions {
 public:
  explicit StepOptions(std::map<std::string, std::string> given) : given_(std::move(given)) {}

  // Without a `fallback`, the option must be given. One number stands for `count` equal ones.
  std::vector<double> numbers(const std::string& name, size_t count, std::optional<double> fallback = {});
  std::vector<int64_t> integers(const std::string& name, size_t count, int64_t least, int64_t most,
                                std::optional<double> fallback = {});

  // The position of the value among `known`; the first by default.
  size_t choice(const std::string& name, const std::vector<std::string>& known);

  // "height,width"
  std::vector<int64_t> size() { return integers("size", 2, 1, 1 << 14); }

  void refuse_unread() const;

 private:
  std::map<std::string, std::string> given_;
  std::vector<std::string> read_;
};

// Throws InvalidArgument.
Step make_step(const std::string& name, std::map<std::string, std::string> given);

Step letterbox(StepOptions& options);
Step resize(StepOptions& options);
Step crop(StepOptions& options);
Step normalize(StepOptions& options);
Step to_frame(StepOptions& options);
Step decode_yolo(StepOptions& options);
Step decode_detr(StepOptions& options);
Step nms(StepOptions& options);
Step softmax(StepOptions& options);
Step top_k(StepOptions& options);

// Refuses x, now or when a request's sizes are known, unless its type is right, it has this rank, and `fits` its shape.
ir::Dims expect(ir::Builder& b, ir::Value x, std::string_view expected, bool has_right_type, int rank,
                const std::function<ir::Expr(const ir::Dims&)>& fits);

// [count, 4] of any float type. Gives the count.
ir::Expr expect_boxes(ir::Builder& b, ir::Value boxes);

// The element of `choices` at `position`.
ir::Scalar pick(const ir::Expr& position, const std::vector<ir::Scalar>& choices);

inline ir::Scalar as_float(ir::Scalar x) { return cast(x, DType::Float32); }

template <typename Low, typename High>
ir::Scalar clamped(ir::Scalar x, Low low, High high) {
  return ir::apply(ir::Op::Min, ir::apply(ir::Op::Max, x, low), high);
}

}  // namespace lw::pipeline
