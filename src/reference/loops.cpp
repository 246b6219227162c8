#include "reference/loops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/float8.h"
#include "base/tf32.h"
#include "ir/arithmetic.h"

namespace lw::reference {
namespace {

using plan::Sum;

// A view's elements as dense float32.
struct Dense {
  Shape shape;
  bool is_integer = false;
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

Dense read(const plan::Plan& plan, const plan::View& view, const plan::Frame& frame, bool in_tf32) {
  Dense dense{evaluate(view.shape, frame.sizes), !is_float(plan.buffers[view.buffer].dtype)};
  dense.elements.resize(element_count(dense.shape));
  visit_storage(plan.buffers[view.buffer].dtype, [&]<typename T>(T) {
    const T* data = static_cast<const T*>(frame.buffers[view.buffer]);
    for_each_row(view, frame, [&](int64_t from, int64_t to) {
      for (int64_t i = 0; i < dense.shape[3]; ++i) dense.elements[to + i] = static_cast<float>(data[from + i]);
    });
  });
  // Narrower types fit in TF32 as they are.
  if (in_tf32) std::ranges::transform(dense.elements, dense.elements.begin(), round_to_tf32);
  return dense;
}

Dense read_quantized(const plan::Plan& plan, const plan::View& view, const plan::Quantization& packed,
                     const plan::Frame& frame, bool in_tf32) {
  Dense dense{evaluate(view.shape, frame.sizes)};
  dense.elements.resize(element_count(dense.shape));
  const auto* const bytes = static_cast<const uint8_t*>(frame.buffers[view.buffer]);
  const auto of_block = [&](plan::BufferId buffer, int64_t block) {
    const DType type = plan.buffers[buffer].dtype;
    const ir::Number number = ir::load_element(frame.buffers[buffer], type, block);
    return is_float(type) ? static_cast<float>(number.real) : static_cast<float>(number.integer);
  };
  for_each_row(view, frame, [&](int64_t from, int64_t to) {
    for (int64_t first = 0; first < dense.shape[3]; first += packed.block) {
      const int64_t block = (from + first) / packed.block;
      const float scale = of_block(packed.scales, block);
      const float zero = packed.zeros ? of_block(*packed.zeros, block) : static_cast<float>(1 << (packed.bits - 1));
      for (int64_t i = first; i < std::min(first + packed.block, dense.shape[3]); ++i) {
        const int64_t bit = (from + i) * packed.bits;
        dense.elements[to + i] =
            (static_cast<float>(bytes[bit / 8] >> bit % 8 & ((1 << packed.bits) - 1)) - zero) * scale;
      }
    }
  });
  if (in_tf32) std::ranges::transform(dense.elements, dense.elements.begin(), round_to_tf32);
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

// Of 8-bit integers, in pieces whose sums float32 holds exactly. The total wraps, as a tensor core's does.
int32_t integer_dot(const float* a, const float* b, int64_t count) {
  constexpr int64_t kPiece = 512;
  int64_t total = 0;
  for (int64_t i = 0; i < count; i += kPiece)
    total += static_cast<int64_t>(dot(a + i, b + i, std::min(kPiece, count - i)));
  return static_cast<int32_t>(total);
}

// result[m, n] = left[m, :] . right[n, :], in bands of rows that stay in the cache.
void multiply_rows(const float* left, int64_t rows, const float* right, int64_t columns, int64_t k_size, Sum* result,
                   bool is_integer = false) {
  constexpr int64_t kBand = 16;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t n = 0; n < columns; ++n) {
      for (int64_t m = band; m < std::min(band + kBand, rows); ++m) {
        const float* const row = left + m * k_size;
        const float* const column = right + n * k_size;
        result[m * columns + n] =
            is_integer ? Sum{.integer = integer_dot(row, column, k_size)} : Sum{dot(row, column, k_size)};
      }
    }
  }
}

void convolve(const ir::Conv& conv, const Dense& images, const Dense& filters, const Shape& shape,
              const plan::Frame& frame, Sum* result) {
  const Shape pads = evaluate(conv.pads_before, frame.sizes);
  const int64_t channels = filters.shape[3];
  const int64_t group_filters = shape[3] / conv.groups;
  const ir::Depth depth = conv.depth.value_or(ir::Depth{1, 1});
  const Shape planes = evaluate(std::array{depth.planes, depth.result_planes, depth.pad_before}, frame.sizes);
  const int64_t height = filters.shape[1] / depth.taps;
  std::vector<float> patch(filters.shape[1] * filters.shape[2] * channels);
  for (int64_t pixel = 0; pixel < shape[0] * shape[1] * shape[2]; ++pixel) {
    const int64_t plane = pixel / (shape[1] * shape[2]);
    for (int64_t group = 0; group < conv.groups; ++group, result += group_filters) {
      for (int64_t tap = 0; tap < filters.shape[1] * filters.shape[2]; ++tap) {
        const int64_t row = tap / filters.shape[2];
        const int64_t z = plane % planes[1] * depth.stride + row / height * depth.dilation - planes[2];
        const int64_t y = pixel / shape[2] % shape[1] * conv.strides[0] + row % height * conv.dilations[0] - pads[0];
        const int64_t x = pixel % shape[2] * conv.strides[1] + tap % filters.shape[2] * conv.dilations[1] - pads[1];
        if (z >= 0 && z < planes[0] && y >= 0 && y < images.shape[1] && x >= 0 && x < images.shape[2]) {
          std::copy_n(images.row(plane / planes[1] * planes[0] + z, y, x) + group * channels, channels,
                      &patch[tap * channels]);
        } else {
          std::fill_n(&patch[tap * channels], channels, 0);
        }
      }
      const int64_t own_filters = group_filters / conv.joined_groups;
      for (int64_t joined = 0; joined < conv.joined_groups; ++joined) {
        std::vector<float> own = patch;
        for (int64_t i = 0; conv.joined_groups > 1 && i < std::ssize(own); ++i)
          own[i] = i % channels / conv.own_channels == joined ? own[i] : 0;
        multiply_rows(own.data(), 1, filters.row(group * group_filters + joined * own_filters, 0, 0), own_filters,
                      std::ssize(own), result + joined * own_filters, images.is_integer);
      }
    }
  }
}

void softmax(std::span<Sum> row, ir::ZeroedRows zeroed) {
  float largest = -std::numeric_limits<float>::infinity();
  for (const Sum score : row) largest = std::max(largest, score.real);
  double total = 0;
  for (Sum& score : row) total += score.real = std::exp(score.real - largest);
  const bool is_masked = largest == -std::numeric_limits<float>::infinity();
  const bool is_zero =
      zeroed == ir::ZeroedRows::Nan ? std::isnan(total) : zeroed == ir::ZeroedRows::Masked && is_masked;
  for (Sum& score : row) score.real = is_zero ? 0 : static_cast<float>(score.real / total);
}

// For each query, the first key that it attends to and the one after the last.
std::vector<std::pair<int64_t, int64_t>> key_ranges(const plan::Plan& plan, const plan::Attention& attention,
                                                    const plan::Frame& frame, int64_t queries, int64_t keys) {
  std::vector<std::pair<int64_t, int64_t>> ranges(queries, {0, attention.bounds ? 0 : keys});
  if (!attention.bounds) return ranges;
  const auto* bounds = static_cast<const int32_t*>(frame.buffers[*attention.bounds]);
  for (int64_t i = 1; i < evaluate(plan.buffers[*attention.bounds].count, frame.sizes); ++i) {
    std::fill(ranges.begin() + bounds[i - 1], ranges.begin() + bounds[i], std::pair(bounds[i - 1], bounds[i]));
  }
  return ranges;
}

// The table of a batch entry's past.
std::span<const int64_t> table_of(const plan::Plan& plan, const plan::Attention& attention, const plan::Past& past,
                                  const plan::Frame& frame, int64_t entry) {
  const int64_t width = evaluate(floor_div(plan.buffers[past.tables].count, attention.queries.shape[0]), frame.sizes);
  return {static_cast<const int64_t*>(frame.buffers[past.tables]) + entry * width, static_cast<size_t>(width)};
}

// Keys or values, each batch entry's after those of its past. The rest are zeros.
Dense read_after_past(const plan::Plan& plan, const plan::Attention& attention, const plan::View& view,
                      ir::Past::Place ir::Past::*which, const plan::Frame& frame, bool in_tf32) {
  Dense fresh = read(plan, view, frame, in_tf32);
  if (!attention.past) return fresh;
  const plan::Past& past = *attention.past;
  const int64_t features = fresh.shape[3];
  Dense all{{fresh.shape[0], fresh.shape[1], evaluate(attention.score.columns, frame.sizes), features}};
  all.elements.resize(element_count(all.shape));
  visit_storage(plan.buffers[view.buffer].dtype, [&]<typename T>(T) {
    for (int64_t row = 0; row < all.shape[0] * all.shape[1]; ++row) {
      const std::span<const int64_t> table = table_of(plan, attention, past, frame, row / all.shape[1]);
      const int64_t offset = (past.*which).offset + row % all.shape[1] * (past.*which).pitch;
      float* to = all.elements.data() + row * all.shape[2] * features;
      for (int64_t token = 0; token < table[0]; ++token) {
        const auto* const page = reinterpret_cast<const T*>(table[1 + token / past.page_tokens]);
        const T* const from = page + token % past.page_tokens * past.entry + offset;
        to = std::transform(from, from + features, to, [&](T element) {
          return in_tf32 ? round_to_tf32(static_cast<float>(element)) : static_cast<float>(element);
        });
      }
      std::copy_n(fresh.row(0, row, 0), fresh.shape[2] * features, to);
    }
  });
  return all;
}

}  // namespace

std::vector<Sum> multiply(const plan::Plan& plan, const plan::Gemm& gemm, const plan::Frame& frame,
                          bool emulates_tf32) {
  const bool in_tf32 = emulates_tf32 && gemm.rounds_to_tf32(frame.sizes);
  Dense left = read(plan, gemm.left, frame, in_tf32);
  Dense right = gemm.quantization ? read_quantized(plan, gemm.right, *gemm.quantization, frame, in_tf32)
                                  : read(plan, gemm.right, frame, in_tf32);
  if (multiplied_type(plan, gemm) == DType::Float8E4M3FN) {
    for (Dense* codes : {&left, &right}) {
      codes->is_integer = false;
      for (float& element : codes->elements) element = from_float8(static_cast<uint8_t>(element));
    }
  }
  const Shape shape = evaluate(gemm.shape, frame.sizes);
  std::vector<Sum> result(element_count(shape));
  if (gemm.conv) {
    convolve(*gemm.conv, left, right, shape, frame, result.data());
    return result;
  }
  for (int64_t matrix = 0; matrix < shape[0] * shape[1]; ++matrix) {
    multiply_rows(left.row(0, matrix, 0), shape[2], right.row(0, matrix, 0), shape[3], left.shape[3],
                  result.data() + matrix * shape[2] * shape[3], left.is_integer);
  }
  return result;
}

void attend(const plan::Plan& plan, const plan::Attention& attention, const plan::Frame& frame, bool emulates_tf32,
            const ScoreFunction& score) {
  const bool in_tf32 = emulates_tf32 && attention.rounds_to_tf32(frame.sizes);
  const Dense q = read(plan, attention.queries, frame, in_tf32);
  const Dense k = read_after_past(plan, attention, attention.keys, &ir::Past::keys, frame, in_tf32);
  const Dense v = read_after_past(plan, attention, attention.values, &ir::Past::values, frame, in_tf32);
  const int64_t queries = q.shape[2];
  const int64_t keys = k.shape[2];
  const int64_t features = v.shape[3];
  const int64_t sharing = q.shape[1] / std::max<int64_t>(k.shape[1], 1);
  std::vector<ir::Number> result(q.shape[0] * q.shape[1] * queries * features, ir::Number{.real = 0});
  std::vector<Sum> scores(queries * keys);
  auto ranges = key_ranges(plan, attention, frame, queries, keys);
  for (int64_t head = 0; head < q.shape[0] * q.shape[1]; ++head) {
    if (attention.past) {
      const int64_t earlier = table_of(plan, attention, *attention.past, frame, head / q.shape[1])[0];
      ranges.assign(queries, {0, earlier + evaluate(attention.keys.shape[2], frame.sizes)});
    }
    for (int64_t query = 0; query < queries; ++query) {
      const auto [first, end] = ranges[query];
      multiply_rows(q.row(0, head, query), 1, k.row(0, head / sharing, first), end - first, q.shape[3],
                    scores.data() + query * keys + first);
    }
    score(head * queries, queries, scores.data());
    for (int64_t query = 0; query < queries; ++query) {
      const auto [first, end] = ranges[query];
      const std::span<Sum> weights = std::span(scores).subspan(query * keys + first, end - first);
      softmax(weights, attention.zeroed_rows);
      ir::Number* mixed = &result[(head * queries + query) * features];
      for (int64_t key = first; key < end; ++key) {
        const float* value = v.row(0, head / sharing, key);
        float weight = weights[key - first].real;
        if (const std::optional<ir::WeightSteps>& steps = attention.weight_steps) {
          weight = std::fmin(std::fmax(std::nearbyint(weight / steps->step), 0.0F), steps->most) * steps->step;
        } else if (in_tf32) {
          weight = round_to_tf32(weight);
        }
        for (int64_t i = 0; i < features; ++i) mixed[i].real += weight * value[i];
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
