#include <algorithm>
#include <utility>

#include "cuda/cudnn_graph.h"

namespace lw::cuda {
namespace {

enum TensorId : uint8_t { kImages = 1, kFilters, kOutput, kBias, kResidual, kFirstVirtual };

// From channels-last axes. An axis of size 1 gets the stride that it would have in a dense tensor.
Descriptor make_tensor(int64_t id, DType type, Shape shape, Shape strides = {}) {
  strides.resize(shape.size());
  strides.back() = 1;
  for (size_t axis = shape.size() - 1; axis-- > 0;) {
    if (strides[axis] == 0 || shape[axis] == 1) strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  for (Shape* list : {&shape, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return describe_tensor(id, id >= kFirstVirtual ? DType::Float32 : type, shape, strides)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kFirstVirtual)
      .finalised();
}

Shape between(int64_t first, Shape spatial, int64_t last) {
  spatial.insert(spatial.begin(), first);
  spatial.push_back(last);
  return spatial;
}

Descriptor make_convolution(const BoundGemm& p, const Descriptor& result) {
  const BoundView images = p.images();
  const Shape filters = between(p.right.shape[0], p.along_axes(&BoundAxis::taps), p.right.shape[3]);
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {std::ssize(p.axes)})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, p.along_axes(&BoundAxis::pad_before))
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, p.along_axes(&BoundAxis::pad_after))
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, p.along_axes(&BoundAxis::dilation))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, p.along_axes(&BoundAxis::stride))
          .finalised();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            {make_tensor(kImages, images.dtype, images.shape, images.strides)})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {make_tensor(kFilters, p.right.dtype, filters)})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalised();
}

// An addition or, without `addend`, a ReLU.
Descriptor make_pointwise(const Descriptor& x, const std::optional<Descriptor>& addend, const Descriptor& result) {
  const Descriptor kind = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                              .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
                                   addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
                              .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                              .finalised();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  if (addend) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*addend});
  return operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {kind})
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {x})
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result})
      .finalised();
}

std::vector<Descriptor> make_operations(const LibraryGemm& problem) {
  const BoundGemm& p = problem.gemm;
  const Shape shape = between(p.images().shape[0], p.along_axes(&BoundAxis::results), p.shape[3]);
  std::vector<std::optional<Descriptor>> addends;
  if (problem.residual) addends.emplace_back(make_tensor(kResidual, problem.output_type, shape));
  if (problem.bias != nullptr)
    addends.emplace_back(make_tensor(kBias, problem.output_type, between(1, Shape(p.axes.size(), 1), p.shape[3])));
  if (problem.relu) addends.emplace_back();

  const auto result_of = [&](size_t operation) {
    return make_tensor(operation == addends.size() ? int64_t{kOutput} : kFirstVirtual + static_cast<int64_t>(operation),
                       problem.output_type, shape);
  };
  Descriptor value = result_of(0);
  std::vector<Descriptor> operations{make_convolution(p, value)};
  for (const std::optional<Descriptor>& addend : addends) {
    const Descriptor x = std::exchange(value, result_of(operations.size()));
    operations.push_back(make_pointwise(x, addend, value));
  }
  return operations;
}

// These transform whole tiles, so a NaN spreads beyond its windows.
bool mixes_windows(cudnnBackendNumericalNote_t note) {
  return note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
}

}  // namespace

std::vector<Candidate> cudnn_candidates(const Gpu& gpu, const LibraryGemm& problem) {
  constexpr size_t kMostCandidates = 5;
  const BoundView& images = problem.gemm.left;
  for (int axis = 0; axis < 3; ++axis) {
    if (images.strides[axis] == 0 && images.shape[axis] > 1) return {};
  }
  const auto addresses = [problem](const plan::Frame& frame) {
    std::map<int64_t, const void*> by_id{{kImages, problem.gemm.left.address(frame)},
                                         {kFilters, problem.gemm.right.address(frame)},
                                         {kOutput, frame.buffers[problem.output]}};
    if (problem.bias != nullptr) by_id[kBias] = problem.bias;
    if (problem.residual) by_id[kResidual] = frame.buffers[*problem.residual];
    return by_id;
  };
  const auto is_harmful = [may_round = problem.allows_tf32 || is_half(images.dtype),
                           is_packed = problem.gemm.conv.value().is_packed](cudnnBackendNumericalNote_t note) {
    return (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !may_round) || (is_packed && mixes_windows(note));
  };
  return candidates_for(gpu, {make_operations(problem), addresses, is_harmful, false, kMostCandidates});
}

}  // namespace lw::cuda
