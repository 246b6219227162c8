#include "cuda/cudnn_graph.h"

namespace lw::cuda {

#if CUDNN_VERSION >= 91301

std::vector<Candidate> cudnn_candidates(const Gpu& gpu, const BoundAttention& problem, float scale) {
  enum : uint8_t { kQueries = 1, kKeys, kValues, kOutput, kScale };
  // Its plans take half a second to build, in every process.
  constexpr int64_t kFewestKeys = 512;
  if (problem.keys.shape[2] < kFewestKeys) return {};
  const auto describe = [](int64_t id, const BoundView& view) {
    Shape strides = view.strides;
    for (int axis = 2; axis >= 0; --axis) {
      if (view.shape[axis] == 1) strides[axis] = strides[axis + 1] * view.shape[axis + 1];
    }
    return describe_tensor(id, view.dtype, view.shape, strides).finalised();
  };
  const Descriptor factor = describe_tensor(kScale, DType::Float32, {1, 1, 1, 1}, {1, 1, 1, 1})
                                .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                                .finalised();
  const Descriptor operation = Descriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
                                   .link(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, {describe(kQueries, problem.queries)})
                                   .link(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, {describe(kKeys, problem.keys)})
                                   .link(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, {describe(kValues, problem.values)})
                                   .link(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, {describe(kOutput, problem.output)})
                                   .link(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, {factor})
                                   .finalised();
  const auto addresses = [problem, scale](const plan::Frame& frame) {
    return std::map<int64_t, const void*>{{kQueries, problem.queries.address(frame)},
                                          {kKeys, problem.keys.address(frame)},
                                          {kValues, problem.values.address(frame)},
                                          {kOutput, problem.output.address(frame)},
                                          {kScale, &scale}};
  };
  return candidates_for(gpu, {.operations = {operation}, .addresses = addresses, .may_compile = true});
}

#else

// Older headers have no operation for it.
std::vector<Candidate> cudnn_candidates(const Gpu& /*gpu*/, const BoundAttention& /*problem*/, float /*scale*/) {
  return {};
}

#endif

}  // namespace lw::cuda
