#include "model/pipeline/steps/step.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace lw::pipeline {
namespace {

// Empty unless the text is numbers that float32 holds, with commas between them.
std::vector<double> parse_numbers(const std::string& list) {
  std::vector<double> numbers;
  const char* const last = list.data() + list.size();
  for (const char* next = list.data();;) {
    const auto [end, error] = std::from_chars(next, last, numbers.emplace_back());
    if (error != std::errc() || !(std::abs(numbers.back()) < 1e38) || (end != last && *end != ',')) return {};
    if (end == last) return numbers;
    next = end + 1;
  }
}

}  // namespace

std::vector<double> StepOptions::numbers(const std::string& name, size_t count, std::optional<double> fallback) {
  read_.push_back(name);
  const auto found = given_.find(name);
  if (found == given_.end() && !fallback) fail(ErrorKind::InvalidArgument, "the option {} is missing", quote(name));
  std::vector<double> values = found == given_.end() ? std::vector{fallback.value_or(0)} : parse_numbers(found->second);
  if (values.size() != 1 && values.size() != count) {
    fail(ErrorKind::InvalidArgument, "option {}: expected a finite number{}, got {}", quote(name),
         count == 1 ? "" : text(" or {} of them", count), quote(found->second));
  }
  const double first = values[0];
  values.resize(count, first);
  return values;
}

std::vector<int64_t> StepOptions::integers(const std::string& name, size_t count, int64_t least, int64_t most,
                                           std::optional<double> fallback) {
  std::vector<int64_t> values;
  for (const double value : numbers(name, count, fallback)) {
    if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
      fail(ErrorKind::InvalidArgument, "option {}: expected a whole number from {} to {}, got {}", quote(name), least,
           most, value);
    }
    values.push_back(static_cast<int64_t>(value));
  }
  return values;
}

size_t StepOptions::choice(const std::string& name, const std::vector<std::string>& known) {
  read_.push_back(name);
  const auto found = given_.find(name);
  const size_t position = found == given_.end() ? 0 : std::ranges::find(known, found->second) - known.begin();
  if (position < known.size()) return position;
  fail(ErrorKind::InvalidArgument, "option {}: expected {}, got {}", quote(name), join(known, " or "),
       quote(found->second));
}

void StepOptions::refuse_unread() const {
  for (const auto& [name, value] : given_) {
    if (std::ranges::count(read_, name) > 0) continue;
    fail(ErrorKind::InvalidArgument, "unknown option {}; {}", quote(name),
         read_.empty() ? "it takes none" : text("did you mean {}?", quote(nearest(name, read_))));
  }
}

Step make_step(const std::string& name, std::map<std::string, std::string> given) {
  const std::map<std::string, Step (*)(StepOptions&)> table{{"letterbox", letterbox},
                                                            {"resize", resize},
                                                            {"crop", crop},
                                                            {"normalize", normalize},
                                                            {"to_frame", to_frame},
                                                            {"decode_yolo", decode_yolo},
                                                            {"decode_detr", decode_detr},
                                                            {"nms", nms},
                                                            {"softmax", softmax},
                                                            {"top_k", top_k}};
  const auto found = table.find(name);
  if (found == table.end()) {
    std::vector<std::string> names;
    names.reserve(table.size());
    for (const auto& [known, make] : table) names.push_back(known);
    fail(ErrorKind::InvalidArgument, "unknown step {}; did you mean {}?", quote(name), quote(nearest(name, names)));
  }
  try {
    StepOptions options(std::move(given));
    Step step = found->second(options);
    options.refuse_unread();
    return step;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

ir::Dims expect(ir::Builder& b, ir::Value x, std::string_view expected, bool has_right_type, int rank,
                const std::function<ir::Expr(const ir::Dims&)>& fits) {
  ir::Dims shape = b.shape(x);
  const std::string sizes = join(shape, ", ", [](const ir::Expr& /*size*/) { return "{}"; });
  b.require(has_right_type && b.rank(x) == rank ? fits(shape) : 0,
            text("expected {}, got {} [{}]", expected, name_of(b.dtype(x)), sizes), shape);
  return shape;
}

ir::Expr expect_boxes(ir::Builder& b, ir::Value boxes) {
  const auto has_corners = [](const ir::Dims& shape) { return equal(shape[1], 4); };
  return expect(b, boxes, "boxes as floats [count, 4]", is_float(b.dtype(boxes)), 2, has_corners)[0];
}

ir::Scalar pick(const ir::Expr& position, const std::vector<ir::Scalar>& choices) {
  ir::Scalar picked = choices.back();
  for (int64_t i = std::ssize(choices) - 2; i >= 0; --i)
    picked = select(picked.builder->condition(less_equal(position, i)), choices[i], picked);
  return picked;
}

}  // namespace lw::pipeline
