#include "cli/bench/workload.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <random>

#include "base/paths.h"
#include "base/values.h"
#include "cli/arguments.h"
#include "onnx/model.h"

namespace lw::cli {
namespace {

constexpr int64_t kDefaultBatch = 1;
constexpr int64_t kDefaultLength = 128;

// Inside any vocabulary, and past the ids that usually mean padding, start and end.
constexpr uint32_t kFirstId = 3;
constexpr uint32_t kIdCount = 61;

constexpr int64_t kWindows = 4093;  // a prime, so that every model's share of the numbers reaches them all
constexpr int64_t kWindowStep = 64;

Dim exactly(int64_t size) { return {size, size, false}; }

Dims choose_dims(const std::vector<TensorInfo>& inputs, const std::vector<Tensors>& given, const Dims& asked) {
  Dims dims = asked;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; !given[i].empty() && axis < inputs[i].shape.size(); ++axis) {
      if (inputs[i].shape[axis] >= 0) continue;
      const std::string name = name_of_axis(inputs[i], axis);
      const int64_t size = given[i][0].shape[axis];
      const Dim dim = dims.emplace(name, exactly(size)).first->second;
      if (asked.contains(name) && (dim.low != size || dim.high != size)) {
        fail(ErrorKind::InvalidArgument, "--dim makes {} {}, but it is {} in the file for input {}", quote(name),
             dim.low != size ? dim.low : dim.high, size, quote(inputs[i].name));
      }
    }
  }
  // A name that is some input's first axis is the batch wherever else it appears.
  for (const TensorInfo& input : inputs) {
    if (!input.shape.empty() && input.shape[0] < 0) dims.emplace(name_of_axis(input, 0), exactly(kDefaultBatch));
  }
  return dims;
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

bool is_named(const TensorInfo& input, std::string_view word) {
  const auto same = [](char letter, char lower) { return std::tolower(static_cast<unsigned char>(letter)) == lower; };
  return !std::ranges::search(input.name, word, same).empty();
}

bool counts_up(const TensorInfo& input) {
  return is_named(input, "position") && !input.shape.empty() && !is_float(input.dtype) && size_of(input.dtype) >= 4;
}

Tensor generate(const TensorInfo& input, const Shape& shape, uint64_t seed) {
  const DType dtype = input.dtype;
  std::mt19937 random(seed);
  if (dtype == DType::Bool || is_named(input, "mask")) return fill(dtype, shape, [](int64_t) { return 1; });
  if (is_float(dtype)) {
    std::uniform_real_distribution<float> uniform(-1, 1);
    return fill(dtype, shape, [&](int64_t) { return uniform(random); });
  }
  if (is_named(input, "token_type") || is_named(input, "segment")) return fill(dtype, shape, [](int64_t) { return 0; });
  if (counts_up(input)) return fill(dtype, shape, [&](int64_t i) { return i % shape.back(); });
  return fill(dtype, shape, [&](int64_t) { return kFirstId + random() % kIdCount; });
}

std::vector<Tensors> read_examples(const std::vector<std::string>& arguments, const std::vector<TensorInfo>& inputs) {
  std::vector<Tensors> given(inputs.size());
  for (const std::string& argument : arguments) {
    const std::vector<std::optional<Tensor>> read = read_inputs({argument}, inputs);
    for (size_t i = 0; i < read.size(); ++i) {
      const std::optional<Tensor>& tensor = read[i];
      if (!tensor) continue;
      given[i].push_back(*tensor);
      if (tensor->shape == given[i][0].shape) continue;
      fail(ErrorKind::InvalidInput, "the files for input {} need one shape, and hold {} and {}", quote(inputs[i].name),
           format_type(given[i][0]), format_type(*tensor));
    }
  }
  return given;
}

}  // namespace

template <typename Choose>
Shape Workload::shape_of(size_t input, const Choose& choose) const {
  Shape shape;
  for (const size_t dim : axes_[input]) shape.push_back(choose(dim));
  return shape;
}

Workload::Workload(Signature signature, std::vector<Tensors> given, const Dims& dims)
    : signature_(std::move(signature)), given_(std::move(given)), axes_(given_.size()), pools_(given_.size()) {
  Dims chosen = choose_dims(signature_.inputs, given_, dims);
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < given_.size(); ++i) {
    const TensorInfo& input = signature_.inputs[i];
    if (given_[i].empty() && !input.has_shape) {
      fail(ErrorKind::InvalidArgument, "the model gives no shape for input {}: use --input {}=FILE.npy",
           quote(input.name), printable(input.name));
    }
    const Shape& shape = given_[i].empty() ? input.shape : given_[i][0].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) {
        axes_[i].push_back(dims_.size());
        dims_.push_back(exactly(shape[axis]));
        continue;
      }
      const std::string name = name_of_axis(input, axis);
      const auto [place, is_new] = places.emplace(name, dims_.size());
      axes_[i].push_back(place->second);
      if (is_new) dims_.push_back(chosen.emplace(name, exactly(kDefaultLength)).first->second);
    }
  }

  varies_ = std::ranges::any_of(dims_, &Dim::is_range);
  for (size_t i = 0; varies_ && i < given_.size(); ++i) {
    if (!given_[i].empty() || counts_up(signature_.inputs[i])) continue;
    pools_[i] = generate(signature_.inputs[i], {element_count(largest_shape(i)) + kWindows * kWindowStep}, i);
  }
}

Tensor Workload::values_of(size_t input, const Shape& shape, uint64_t number) const {
  if (!given_[input].empty()) return given_[input][number % given_[input].size()];
  if (!pools_[input]) return generate(signature_.inputs[input], shape, number * given_.size() + input);
  const Tensor& pool = *pools_[input];
  const size_t offset = number % kWindows * kWindowStep * size_of(pool.dtype);
  return {pool.dtype, shape, static_cast<std::byte*>(pool.data) + offset, pool.owner};
}

Tensors Workload::request(uint64_t number) const {
  std::mt19937_64 random(number);
  Shape sizes;
  for (const Dim& dim : dims_) sizes.push_back(std::uniform_int_distribution(dim.low, dim.high)(random));
  Tensors inputs;
  for (size_t i = 0; i < given_.size(); ++i) {
    inputs.push_back(values_of(i, shape_of(i, [&](size_t dim) { return sizes[dim]; }), number));
  }
  return inputs;
}

uint64_t Workload::first_like(uint64_t number) const {
  size_t period = 1;
  for (const Tensors& tensors : given_) period = std::lcm(period, tensors.size());
  return period == 0 ? number : number % period;
}

Tensors Workload::smallest_request() const {
  Tensors inputs;
  for (size_t i = 0; i < given_.size(); ++i) {
    inputs.push_back(values_of(i, shape_of(i, [&](size_t dim) { return dims_[dim].low; }), 0));
  }
  return inputs;
}

std::string Workload::describe(size_t input) const {
  const auto sizes = [&](size_t place) {
    const Dim& dim = dims_[place];
    return dim.is_range ? text("{}:{}", dim.low, dim.high) : text("{}", dim.low);
  };
  return text("{} [{}]", name_of(signature_.inputs[input].dtype), join(axes_[input], ", ", sizes));
}

Shape Workload::largest_shape(size_t input) const {
  return shape_of(input, [&](size_t dim) { return dims_[dim].high; });
}

int64_t Workload::items_in(const Tensors& request) const {
  const std::vector<TensorInfo>& inputs = signature_.inputs;
  const bool is_free = !inputs.empty() && !inputs[0].shape.empty() && inputs[0].shape[0] < 0;
  return is_free ? request[0].shape[0] : 1;
}

std::vector<Workload> workloads_of(const Job& job) {
  std::vector<Signature> signatures;
  signatures.reserve(job.models.size());
  for (const std::string& path : job.models) {
    if (const TensorInfo* port = find_not_plain(signatures.emplace_back(onnx::read_file(path_of(path)).signature))) {
      fail(ErrorKind::Unsupported, "{}: {} is of type {}, which bench can neither generate nor check", printable(path),
           quote(port->name), name_of(port->dtype));
    }
  }
  const Dims dims = parse_dims(job.dims, signatures);

  std::vector<Workload> workloads;
  for (size_t model = 0; model < signatures.size(); ++model) {
    const std::vector<std::string> files = model < job.measured_models() ? job.inputs : std::vector<std::string>();
    workloads.emplace_back(signatures[model], read_examples(files, signatures[model].inputs), dims);
  }
  return workloads;
}

}  // namespace lw::cli
