#include "server/text/pooling.h"

#include <algorithm>
#include <cmath>

namespace lw::server {
namespace {

std::vector<float> pool_one_way(std::span<const float> tokens, size_t width, Pooling mode, size_t skipped) {
  const size_t count = tokens.size() / width;
  const size_t first = mode == Pooling::First ? 0 : mode == Pooling::Last ? count - 1 : std::min(skipped, count - 1);
  const size_t end = mode == Pooling::First ? 1 : count;
  std::vector<float> pooled(width, mode == Pooling::Max ? -INFINITY : 0);
  float total_weight = 0;
  for (size_t token = first; token < end; ++token) {
    const std::span row = tokens.subspan(token * width, width);
    const float weight = mode == Pooling::WeightedMean ? static_cast<float>(token + 1) : 1;
    total_weight += weight;
    if (mode == Pooling::Max) {
      std::ranges::transform(row, pooled, pooled.begin(),
                             [](float one, float most) { return std::isnan(most) ? most : std::max(one, most); });
    } else {
      std::ranges::transform(row, pooled, pooled.begin(), [&](float one, float sum) { return sum + weight * one; });
    }
  }
  const float divisor = mode == Pooling::Max                ? 1
                        : mode == Pooling::MeanBySqrtLength ? std::sqrt(total_weight)
                                                            : total_weight;
  for (float& number : pooled) number /= divisor;
  return pooled;
}

}  // namespace

std::vector<float> pool(std::span<const float> tokens, size_t width, std::span<const Pooling> modes, size_t skipped) {
  if (tokens.empty()) refuse(Status::Invalid, "the model gives no embedding of a token");
  std::vector<float> joined;
  for (const Pooling mode : modes)
    std::ranges::copy(pool_one_way(tokens, width, mode, skipped), std::back_inserter(joined));
  return joined;
}

void normalise(std::vector<float>& embedding) {
  constexpr double kLeastLength = 1e-12;
  double squares = 0;
  for (const double number : embedding) squares += number * number;
  const double length = std::max(std::sqrt(squares), kLeastLength);
  for (float& number : embedding) number = static_cast<float>(number / length);
}

}  // namespace lw::server
