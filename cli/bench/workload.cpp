#include "cli/bench/workload.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <random>

#include "cli/arguments.h"

namespace lw::cli {
namespace {

constexpr int64_t kDefaultBatch = 1;
constexpr int64_t kDefaultLength = 128;

// Inside any vocabulary, and past the ids that usually mean padding, start and end.
constexpr uint32_t kFirstId = 3;
constexpr uint32_t kIdCount = 61;

using Sizes = std::map<std::string, int64_t>;

bool is_named_free(const TensorInfo& input, size_t axis) {
  return input.shape[axis] < 0 && !input.dim_names[axis].empty();
}

Sizes parse_dims(const std::vector<std::string>& dims, const std::vector<TensorInfo>& inputs) {
  std::vector<std::string> names;
  for (const TensorInfo& input : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const std::string& name = input.dim_names[axis];
      if (is_named_free(input, axis) && std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  Sizes sizes;
  for (const std::string& argument : dims) {
    const auto [index, digits] = parse_assignment(argument, names, "--dim NAME=SIZE", "free dimension");
    int64_t size = 0;
    const char* const end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, size).ptr != end || size < 1) {
      fail(ErrorKind::InvalidArgument, "--dim {}: expected a whole number above 0", printable(argument));
    }
    if (!sizes.emplace(names[index], size).second) {
      fail(ErrorKind::InvalidArgument, "--dim {} is given twice", printable(names[index]));
    }
  }
  return sizes;
}

Sizes choose_sizes(const std::vector<TensorInfo>& inputs, const std::vector<std::optional<Tensor>>& given,
                   const Sizes& asked) {
  Sizes sizes = asked;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; given[i] && axis < inputs[i].shape.size(); ++axis) {
      if (!is_named_free(inputs[i], axis)) continue;
      const std::string& name = inputs[i].dim_names[axis];
      const int64_t size = given[i]->shape[axis];
      if (asked.contains(name) && asked.at(name) != size) {
        fail(ErrorKind::InvalidArgument, "--dim makes {} {}, but it is {} in the file for input {}", quote(name),
             asked.at(name), size, quote(inputs[i].name));
      }
      sizes.emplace(name, size);
    }
  }
  // A name that is some input's first axis is the batch wherever else it appears.
  for (const TensorInfo& input : inputs) {
    if (!input.shape.empty() && is_named_free(input, 0)) sizes.emplace(input.dim_names[0], kDefaultBatch);
  }
  return sizes;
}

Shape shape_for(const TensorInfo& input, const Sizes& sizes) {
  if (!input.has_shape) {
    fail(ErrorKind::InvalidArgument, "the model gives no shape for input {}: use --input {}=FILE.npy",
         quote(input.name), printable(input.name));
  }
  Shape shape = input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    const auto chosen = sizes.find(input.dim_names[axis]);
    const int64_t usual = axis == 0 ? kDefaultBatch : kDefaultLength;
    shape[axis] = chosen != sizes.end() ? chosen->second : usual;
  }
  return shape;
}

template <typename ValueAt>
Tensor fill(DType dtype, const Shape& shape, const ValueAt& value_at) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  visit_storage(dtype, [&]<typename T>(T) {
    for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
      static_cast<T*>(tensor.data)[i] = static_cast<T>(static_cast<float>(value_at(i)));
    }
  });
  return tensor;
}

Tensor generate(const TensorInfo& input, const Shape& shape, std::mt19937& random) {
  std::string name = input.name;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto named = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  const DType dtype = input.dtype;

  if (dtype == DType::Bool || named("mask")) return fill(dtype, shape, [](int64_t) { return 1; });
  if (is_float(dtype)) {
    std::uniform_real_distribution<float> uniform(-1, 1);
    return fill(dtype, shape, [&](int64_t) { return uniform(random); });
  }
  if (named("token_type") || named("segment")) return fill(dtype, shape, [](int64_t) { return 0; });
  if (named("position") && !shape.empty() && size_of(dtype) >= 4) {
    return fill(dtype, shape, [&](int64_t i) { return i % shape.back(); });
  }
  return fill(dtype, shape, [&](int64_t) { return kFirstId + random() % kIdCount; });
}

}  // namespace

Workload::Workload(std::vector<TensorInfo> declared, std::vector<std::optional<Tensor>> given,
                   const std::vector<std::string>& dims)
    : declared_(std::move(declared)), given_(std::move(given)) {
  const Sizes sizes = choose_sizes(declared_, given_, parse_dims(dims, declared_));
  for (size_t i = 0; i < declared_.size(); ++i) {
    shapes_.push_back(given_[i] ? given_[i]->shape : shape_for(declared_[i], sizes));
  }
}

std::vector<Tensor> Workload::request(size_t number) const {
  std::mt19937 random(number);
  std::vector<Tensor> inputs;
  inputs.reserve(declared_.size());
  for (size_t i = 0; i < declared_.size(); ++i) {
    inputs.push_back(given_[i] ? *given_[i] : generate(declared_[i], shapes_[i], random));
  }
  return inputs;
}

int64_t Workload::batch() const {
  const bool is_free = !declared_.empty() && !declared_[0].shape.empty() && declared_[0].shape[0] < 0;
  return is_free ? shapes_[0][0] : 1;
}

}  // namespace lw::cli
