#include "onnx/operators/einsum.h"

#include <algorithm>
#include <map>
#include <string>

namespace lw::onnx {
namespace {

// One character for each axis. The axes of an ellipsis are numbered from its end, below the letters.
using Labels = std::string;

struct Operand {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// Those that pass, once each.
Labels filter(const Labels& labels, const std::function<bool(char)>& passes) {
  Labels kept;
  for (const char label : labels) {
    if (passes(label) && !has(kept, label)) kept += label;
  }
  return kept;
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

Labels parse_term(std::string term, size_t ellipsis_rank) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::all_of(term.begin(), term.end(), is_letter)) fail(ErrorKind::InvalidModel, "its equation is malformed");
  for (size_t i = 1; dots != std::string::npos && i <= ellipsis_rank; ++i) term.insert(dots, 1, static_cast<char>(i));
  return term;
}

class Contraction {
 public:
  Contraction(Builder& b, std::string equation, const std::vector<Value>& values) : b_(b) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string terms = equation.substr(0, arrow) + ",";
    check_count("the list of inputs", values.size(), std::count(terms.begin(), terms.end(), ','));
    Labels all;
    size_t start = 0;
    for (const Value value : values) {
      const size_t end = terms.find(',', start);
      add_operand(value, terms.substr(start, end - start));
      all += operands_.back().labels;
      start = end + 1;
    }
    const size_t ellipsis_rank = filter(all, [](char c) { return !is_letter(c); }).size();
    Labels once = filter(all, [&](char c) { return is_letter(c) && all.find(c) == all.rfind(c); });
    std::sort(once.begin(), once.end());
    result_ = parse_term(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis_rank);
    if (filter(result_, [&](char c) { return has(all, c); }) != result_) {
      fail(ErrorKind::InvalidModel, "its equation's result repeats a letter, or has one that no input has");
    }
  }

  Value evaluate() {
    Operand total = operands_.front();
    for (size_t next = 1; next < operands_.size(); ++next) {
      Labels needed = result_;
      for (size_t later = next + 1; later < operands_.size(); ++later) needed += operands_[later].labels;
      total = multiply(total, operands_[next], needed);
    }
    return arrange(total, result_);
  }

 private:
  void add_operand(Value value, const std::string& term) {
    const Dims shape = b_.shape(value);
    const size_t letters = std::count_if(term.begin(), term.end(), is_letter);
    const Labels labels = parse_term(term, shape.size() - std::min(letters, shape.size()));
    if (labels.size() != shape.size()) {
      fail(ErrorKind::InvalidModel, "the term {} does not fit the shape {}", quote(term), b_.format(shape));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Expr& extent = extents_.try_emplace(labels[axis], 1).first->second;
      extent = ir::broadcast_shapes(b_, {extent}, {shape[axis]}).front();
    }
    operands_.push_back({value, labels});
  }

  Dims shape_of(const Labels& labels) const {
    Dims shape;
    for (const char label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  // The operand with the axes of `order`: diagonals are taken, and other axes summed.
  Value arrange(const Operand& x, const Labels& order) {
    const Labels all = order + filter(x.labels, [&](char c) { return !has(order, c); });
    const Value view = b_.map(shape_of(all), [&](MapBuilder& m, const Dims& index) {
      Dims source;
      for (const char label : x.labels) source.push_back(index[all.find(label)]);
      return m.load(x.value, ir::broadcast_index(source, shape_of(x.labels), b_.shape(x.value)));
    });
    const std::vector<int> summed = axis_range(static_cast<int>(order.size()), static_cast<int>(all.size()));
    return summed.empty() ? view : drop_axes(b_, ir::reduce(b_, Op::Add, view, summed), summed);
  }

  Operand multiply(const Operand& x, const Operand& y, const Labels& needed) {
    const Labels batch = filter(x.labels, [&](char c) { return has(y.labels, c) && has(needed, c); });
    const Labels inner = filter(x.labels, [&](char c) { return has(y.labels, c) && !has(needed, c); });
    const Labels rows = filter(x.labels, [&](char c) { return !has(y.labels, c) && has(needed, c); });
    const Labels columns = filter(y.labels, [&](char c) { return !has(x.labels, c) && has(needed, c); });
    const auto matrices = [&](const Operand& operand, const Labels& first, const Labels& second) {
      return ir::reshape(b_, arrange(operand, batch + first + second),
                         joined({shape_of(batch), {ir::product(shape_of(first)), ir::product(shape_of(second))}}));
    };
    const Value left = matrices(x, rows, inner);
    const Value right = matrices(y, inner, columns);
    const Value product = inner.empty() ? ir::binary(b_, Op::Mul, left, right) : ir::matmul(b_, left, right);
    const Labels labels = batch + rows + columns;
    return {ir::reshape(b_, product, shape_of(labels)), labels};
  }

  Builder& b_;
  std::vector<Operand> operands_;
  std::map<char, Expr> extents_;
  Labels result_;
};

}  // namespace

Value einsum(Builder& b, std::string_view equation, const std::vector<Value>& operands) {
  return Contraction(b, std::string(equation), operands).evaluate();
}

}  // namespace lw::onnx
