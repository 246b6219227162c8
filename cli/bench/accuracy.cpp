#include "cli/bench/accuracy.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/relative_error.h"

namespace lw::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double cosine_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  const auto dot = [](const auto& a, const auto& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); };
  if (actual == expected) return 0;
  const double cosine = dot(actual, expected) / std::sqrt(dot(actual, actual) * dot(expected, expected));
  return std::isfinite(cosine) ? std::max(1 - cosine, 0.0) : kInfinity;
}

using Row = std::vector<double>;

size_t row_width(const Tensor& tensor) { return tensor.shape.size() < 2 ? 1 : tensor.shape.back(); }

std::vector<Row> rows_in(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  const auto width = static_cast<std::ptrdiff_t>(row_width(tensor));
  std::vector<Row> rows;
  for (auto row = values.begin(); row != values.end(); row += width) {
    if (std::any_of(row, row + width, [](double value) { return value != 0; })) rows.emplace_back(row, row + width);
  }
  return rows;
}

// How far partners may differ in each column. One of whole numbers holds labels, which must be equal.
Row margins_for(const std::vector<Row>& rows, size_t width) {
  constexpr double kOfLargestMagnitude = 3e-2;
  Row margins(width);
  for (size_t column = 0; column < width; ++column) {
    if (std::ranges::all_of(rows, [&](const Row& row) { return row[column] == std::round(row[column]); })) continue;
    for (const Row& row : rows)
      margins[column] = std::max(margins[column], kOfLargestMagnitude * std::abs(row[column]));
  }
  return margins;
}

double unmatched_share(const Tensor& actual, const Tensor& expected) {
  if (actual.shape.size() != expected.shape.size() || row_width(actual) != row_width(expected)) return kInfinity;
  const std::vector<Row> wanted = rows_in(expected);
  const Row margins = margins_for(wanted, row_width(expected));
  std::vector<Row> left = rows_in(actual);
  const size_t total = wanted.size() + left.size();
  size_t missing = 0;
  for (const Row& row : wanted) {
    const auto partner = std::ranges::find_if(left, [&](const Row& other) {
      size_t column = 0;
      while (column < row.size() && std::abs(other[column] - row[column]) <= margins[column]) ++column;
      return column == row.size();
    });
    if (partner == left.end()) {
      ++missing;
    } else {
      left.erase(partner);
    }
  }
  return static_cast<double>(missing + left.size()) / static_cast<double>(std::max<size_t>(total, 1));
}

}  // namespace

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) return kInfinity;
  if (actual.bytes() == 0 || std::memcmp(actual.data, expected.data, actual.bytes()) == 0) return 0;
  if (!is_float(expected.dtype)) return kInfinity;
  return lw::relative_error(to_doubles(actual), to_doubles(expected));
}

Metric parse_metric(const std::string& name) {
  if (name == "values") return Metric::Values;
  if (name == "cosine") return Metric::Cosine;
  if (name == "rows") return Metric::Rows;
  fail(ErrorKind::InvalidArgument, "--compare is {}; expected values, cosine or rows", quote(name));
}

double error_by(Metric metric, const Tensor& actual, const Tensor& expected) {
  if (metric == Metric::Values) return relative_error(actual, expected);
  if (actual.dtype != expected.dtype) return kInfinity;
  if (metric == Metric::Rows) return unmatched_share(actual, expected);
  return actual.shape == expected.shape ? cosine_error(to_doubles(actual), to_doubles(expected)) : kInfinity;
}

DType working_type(const onnx::Model& model, Precision precision) {
  const DType type = onnx::weight_type(model);
  if (type == DType::Float32 && precision == Precision::Fp16) return DType::Float16;
  if (type == DType::Float32 && precision == Precision::Bf16) return DType::BFloat16;
  return type;
}

double tolerance_for(Metric metric, DType working_type, Precision precision) {
  if (metric != Metric::Values) return metric == Metric::Cosine ? 1e-2 : 1e-1;
  if (working_type == DType::BFloat16) return 1e-1;
  if (working_type == DType::Float16) return 3e-2;
  return precision == Precision::Fp32 ? 1e-4 : 1e-2;
}

}  // namespace lw::cli
