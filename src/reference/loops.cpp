#include "reference/loops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/arithmetic.h"

namespace lw::reference {
namespace {

// A view's elements as dense float32.
struct Dense {
  Shape shape;
  std::vector<float> elements;

  const float* row(int64_t a, int64_t b, int64_t c) const {
    return elements.data() + ((a * shape[1] + b) * shape[2] + c) * shape[3];
  }
};

// Calls visit(position in the buffer, position in a dense copy) for each innermost row of the view.
template <typename Visit>
void for_each_row(const plan::View& view, const plan::Frame& frame, Visit visit) {
  const Shape shape = evaluate(view.shape, frame.sizes);
  const Shape strides = evaluate(view.strides, frame.sizes);
  const int64_t offset = evaluate(view.offset, frame.sizes);
  int64_t dense = 0;
  for (int64_t a = 0; a < shape[0]; ++a) {
    for (int64_t b = 0; b < shape[1]; ++b) {
      for (int64_t c = 0; c < shape[2]; ++c, dense += shape[3]) {
        visit(offset + a * strides[0] + b * strides[1] + c * strides[2], dense);
      }
    }
  }
}

Dense read(const plan::Plan& plan, const plan::View& view, const plan::Frame& frame) {
  Dense dense{evaluate(view.shape, frame.sizes), {}};
  dense.elements.resize(element_count(dense.shape));
  visit_storage(plan.buffers[view.buffer].dtype, [&]<typename T>(T) {
    const T* data = static_cast<const T*>(frame.buffers[view.buffer]);
    for_each_row(view, frame, [&](int64_t from, int64_t to) {
      for (int64_t i = 0; i < dense.shape[3]; ++i) dense.elements[to + i] = static_cast<float>(data[from + i]);
    });
  });
  return dense;
}

// Separate sums let the compiler use vector instructions, and lose less to rounding.
float dot(const float* a, const float* b, int64_t count) {
  constexpr int kSums = 16;
  std::array<float, kSums> sums{};
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
#pragma GCC unroll 16
    for (int j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  float total = 0;
  for (; i < count; ++i) total += a[i] * b[i];
  for (const float sum : sums) total += sum;
  return total;
}

// result[m, n] = left[m, :] . right[n, :], in bands of rows that stay in the cache.
void multiply_rows(const float* left, int64_t rows, const float* right, int64_t columns, int64_t depth, float* result) {
  constexpr int64_t kBand = 16;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t n = 0; n < columns; ++n) {
      for (int64_t m = band; m < std::min(band + kBand, rows); ++m) {
        result[m * columns + n] = dot(left + m * depth, right + n * depth, depth);
      }
    }
  }
}

void convolve(const ir::Conv& conv, const Dense& images, const Dense& filters, const Shape& shape,
              const plan::Frame& frame, float* result) {
  const Shape pads = evaluate(conv.pads_before, frame.sizes);
  const int64_t channels = filters.shape[3];
  const int64_t group_filters = shape[3] / conv.groups;
  std::vector<float> patch(filters.shape[1] * filters.shape[2] * channels);
  for (int64_t pixel = 0; pixel < shape[0] * shape[1] * shape[2]; ++pixel) {
    for (int64_t group = 0; group < conv.groups; ++group, result += group_filters) {
      for (int64_t tap = 0; tap < filters.shape[1] * filters.shape[2]; ++tap) {
        const int64_t y =
            pixel / shape[2] % shape[1] * conv.strides[0] + tap / filters.shape[2] * conv.dilations[0] - pads[0];
        const int64_t x = pixel % shape[2] * conv.strides[1] + tap % filters.shape[2] * conv.dilations[1] - pads[1];
        if (y >= 0 && y < images.shape[1] && x >= 0 && x < images.shape[2]) {
          std::copy_n(images.row(pixel / (shape[1] * shape[2]), y, x) + group * channels, channels,
                      &patch[tap * channels]);
        } else {
          std::fill_n(&patch[tap * channels], channels, 0.0F);
        }
      }
      multiply_rows(patch.data(), 1, filters.row(group * group_filters, 0, 0), group_filters, std::ssize(patch),
                    result);
    }
  }
}

void softmax(std::span<float> row, bool zero_if_nan) {
  float largest = -std::numeric_limits<float>::infinity();
  for (const float score : row) largest = std::max(largest, score);
  double total = 0;
  for (float& score : row) total += score = std::exp(score - largest);
  for (float& score : row) score = zero_if_nan && std::isnan(total) ? 0 : static_cast<float>(score / total);
}

}  // namespace

std::vector<float> multiply(const plan::Plan& plan, const plan::Product& product, const plan::Frame& frame) {
  const Dense left = read(plan, product.left, frame);
  const Dense right = read(plan, product.right, frame);
  const Shape shape = evaluate(product.shape, frame.sizes);
  std::vector<float> result(element_count(shape));
  if (product.conv) {
    convolve(*product.conv, left, right, shape, frame, result.data());
    return result;
  }
  for (int64_t matrix = 0; matrix < shape[0] * shape[1]; ++matrix) {
    multiply_rows(left.row(0, matrix, 0), shape[2], right.row(0, matrix, 0), shape[3], left.shape[3],
                  result.data() + matrix * shape[2] * shape[3]);
  }
  return result;
}

void attend(const plan::Plan& plan, const plan::Attention& attention, const plan::Frame& frame,
            const ScoreFunction& score) {
  const Dense q = read(plan, attention.queries, frame);
  const Dense k = read(plan, attention.keys, frame);
  const Dense v = read(plan, attention.values, frame);
  const int64_t queries = q.shape[2];
  const int64_t keys = k.shape[2];
  const int64_t features = v.shape[3];
  std::vector<ir::Number> result(q.shape[0] * q.shape[1] * queries * features, ir::Number{.real = 0});
  std::vector<float> scores(queries * keys);
  for (int64_t head = 0; head < q.shape[0] * q.shape[1]; ++head) {
    multiply_rows(q.row(0, head, 0), queries, k.row(0, head, 0), keys, q.shape[3], scores.data());
    score(head * queries, queries, scores.data());
    for (int64_t query = 0; query < queries; ++query) {
      const std::span<float> weights = std::span(scores).subspan(query * keys, keys);
      softmax(weights, attention.zero_nan_rows);
      ir::Number* mixed = &result[(head * queries + query) * features];
      for (int64_t key = 0; key < keys; ++key) {
        const float* value = v.row(0, head, key);
        for (int64_t i = 0; i < features; ++i) mixed[i].real += weights[key] * value[i];
      }
    }
  }
  const plan::Buffer& output = plan.buffers[attention.output.buffer];
  for_each_row(attention.output, frame, [&](int64_t to, int64_t from) {
    ir::store_elements(std::span(result).subspan(from, features), frame.buffers[attention.output.buffer], output.dtype,
                       to, output.narrowed);
  });
}

}  // namespace lw::reference
