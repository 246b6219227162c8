// Convolution through cuDNN's graph API. Its C++ front end needs the CUDA runtime library, which Laneway does without.
#include <cudnn.h>

#include <algorithm>
#include <utility>

#include "codegen/nvidia_library.h"
#include "cuda/libraries.h"

namespace lw::cuda {
namespace {

// clang-format off
#define LW_CUDNN_FUNCTIONS(X) \
  X(cudnnCreate) X(cudnnSetStream) X(cudnnGetVersion) X(cudnnGetErrorString) \
  X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
  X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
// clang-format on

struct Cudnn {
  LW_CUDNN_FUNCTIONS(LW_DECLARE_FUNCTION)

  Cudnn() {
    const SharedLibrary library = codegen::open_nvidia_library(codegen::NvidiaLibrary::Cudnn);
    LW_CUDNN_FUNCTIONS(LW_BIND_FUNCTION)
  }
};

const Cudnn& cudnn() {
  static const Cudnn api;
  return api;
}

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail(ErrorKind::Device, "cuDNN failed: {}", cudnn().cudnnGetErrorString(status));
}

// One for each GPU, for good: cudnnDestroy would synchronise the device.
struct Handle {
  std::recursive_mutex mutex;  // a handle serves one thread, or one capture, at a time
  cudnnHandle_t handle = nullptr;
};

Handle& cudnn_handle(const Gpu& gpu) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, Handle>;
  const std::lock_guard lock(mutex);
  Handle& entry = handles[gpu.ordinal];
  if (entry.handle == nullptr) check_cudnn(cudnn().cudnnCreate(&entry.handle));
  return entry;
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    check_cudnn(cudnn().cudnnBackendCreateDescriptor(type, &created));
    owner_ = {created, cudnn().cudnnBackendDestroyDescriptor};
  }

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check_cudnn(cudnn().cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    check_cudnn(cudnn().cudnnBackendSetAttribute(get(), name, type, 1, &value));
    return *this;
  }

  Descriptor& set(cudnnBackendAttributeName_t name, const Shape& values) { return set(name, CUDNN_TYPE_INT64, values); }

  Descriptor& link(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    parts_.insert(parts_.end(), others.begin(), others.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, addresses(others));
  }

  // Fills `values`, and shortens it to what there is.
  template <typename T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> values) const {
    int64_t count = 0;
    check_cudnn(cudnn().cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count, values.data()));
    values.resize(std::min<size_t>(count, values.size()));
    return values;
  }

  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type, size_t most) const {
    std::vector<Descriptor> results;
    for (size_t i = 0; i < most; ++i) results.emplace_back(type).parts_.push_back(*this);
    results.erase(results.begin() + std::ssize(read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, addresses(results))),
                  results.end());
    return results;
  }

  bool try_to_finalise() const { return cudnn().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  Descriptor finalised() const {
    check_cudnn(cudnn().cudnnBackendFinalize(get()));
    return *this;
  }

  cudnnBackendDescriptor_t get() const { return owner_.get(); }

 private:
  static std::vector<cudnnBackendDescriptor_t> addresses(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> result(descriptors.size());
    std::ranges::transform(descriptors, result.begin(), &Descriptor::get);
    return result;
  }

  std::vector<Descriptor> parts_;  // which it may point to
  std::shared_ptr<void> owner_;
};

enum TensorId : uint8_t { kImages = 1, kFilters, kOutput, kBias, kResidual, kFirstVirtual };

cudnnDataType_t cudnn_type(DType type) {
  if (type == DType::Float32) return CUDNN_DATA_FLOAT;
  return type == DType::Float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

// From channels-last axes. An axis of size 1 gets the stride that it would have in a dense tensor.
Descriptor make_tensor(int64_t id, DType type, const Shape& shape, Shape strides = {0, 0, 0, 1}) {
  for (int axis = 2; axis >= 0; --axis) {
    if (strides[axis] == 0 || shape[axis] == 1) strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, id >= kFirstVirtual ? CUDNN_DATA_FLOAT : cudnn_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {shape[0], shape[3], shape[1], shape[2]})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {strides[0], strides[3], strides[1], strides[2]})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kLeastAlignment})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kFirstVirtual)
      .finalised();
}

Descriptor make_convolution(const BoundGemm& p, const Descriptor& result) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, p.pads_before)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, p.pads_after)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {p.conv->dilations[0], p.conv->dilations[1]})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {p.conv->strides[0], p.conv->strides[1]})
          .finalised();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            {make_tensor(kImages, p.left.dtype, p.left.shape, p.left.strides)})
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {make_tensor(kFilters, p.right.dtype, p.right.shape)})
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

Descriptor make_graph(cudnnHandle_t handle, const LibraryGemm& problem) {
  const BoundGemm& p = problem.gemm;
  std::vector<std::optional<Descriptor>> addends;
  if (problem.residual) addends.emplace_back(make_tensor(kResidual, problem.output_type, p.shape));
  if (problem.bias != nullptr) addends.emplace_back(make_tensor(kBias, problem.output_type, {1, 1, 1, p.shape[3]}));
  if (problem.relu) addends.emplace_back();

  const auto result_of = [&](size_t operation) {
    return make_tensor(operation == addends.size() ? int64_t{kOutput} : kFirstVirtual + static_cast<int64_t>(operation),
                       problem.output_type, p.shape);
  };
  Descriptor value = result_of(0);
  std::vector<Descriptor> operations{make_convolution(p, value)};
  for (const std::optional<Descriptor>& addend : addends) {
    const Descriptor x = std::exchange(value, result_of(operations.size()));
    operations.push_back(make_pointwise(x, addend, value));
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
}

// These transform whole tiles, so a NaN spreads beyond its windows.
bool mixes_windows(cudnnBackendNumericalNote_t note) {
  return note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
}

bool is_acceptable(const Descriptor& configuration, bool allows_tensor_cores, bool is_packed) {
  const Descriptor engine = configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto numerics = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                    std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  const auto behaviour = engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                     std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const auto loses_precision = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allows_tensor_cores);
  };
  // An engine that compiles at run time would do so again in every process.
  return std::ranges::none_of(numerics, loses_precision) &&
         !(is_packed && std::ranges::any_of(numerics, mixes_windows)) &&
         std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

void execute(Handle& handle, const Descriptor& plan, const LibraryGemm& problem, const Launch& where) {
  Shape ids{kImages, kFilters, kOutput};
  std::vector<const void*> addresses{problem.gemm.left.address(where.frame), problem.gemm.right.address(where.frame),
                                     where.frame.buffers[problem.output]};
  if (problem.bias != nullptr) {
    ids.push_back(kBias);
    addresses.push_back(problem.bias);
  }
  if (problem.residual) {
    ids.push_back(kResidual);
    addresses.push_back(where.frame.buffers[*problem.residual]);
  }
  const Descriptor tensors = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                 .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                                 .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
                                 .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, where.workspace)
                                 .finalised();
  const std::lock_guard lock(handle.mutex);
  check_cudnn(cudnn().cudnnSetStream(handle.handle, where.stream));
  check_cudnn(cudnn().cudnnBackendExecute(handle.handle, plan.get(), tensors.get()));
}

std::optional<Launcher> build(Handle& handle, const Descriptor& configuration, const LibraryGemm& problem,
                              const std::string& name) {
  const std::lock_guard lock(handle.mutex);
  // The handle's last stream may be gone.
  check_cudnn(cudnn().cudnnSetStream(handle.handle, CU_STREAM_PER_THREAD));
  const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.handle)
                              .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
  if (!plan.try_to_finalise()) return std::nullopt;
  const auto workspace =
      static_cast<size_t>(plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, Shape(1)).at(0));
  if (workspace > kMostWorkspaceBytes) return std::nullopt;
  return Launcher{name, [&handle, plan, problem](const Launch& where) { execute(handle, plan, problem, where); },
                  workspace, &handle.mutex};
}

}  // namespace

std::vector<Candidate> cudnn_candidates(const Gpu& gpu, const LibraryGemm& problem) {
  constexpr size_t kMostCandidates = 5;
  const BoundView& images = problem.gemm.left;
  for (int axis = 0; axis < 3; ++axis) {
    if (images.strides[axis] == 0 && images.shape[axis] > 1) return {};
  }
  Handle& handle = cudnn_handle(gpu);
  const std::lock_guard lock(handle.mutex);
  const Descriptor graph = make_graph(handle.handle, problem);
  if (!graph.try_to_finalise()) return {};
  const Descriptor heuristics = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                    .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
                                    .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  if (!heuristics.try_to_finalise()) return {};

  std::vector<Candidate> candidates;
  for (const Descriptor& configuration :
       heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 32)) {
    if (!is_acceptable(configuration, problem.allows_tf32 || is_half(images.dtype), problem.gemm.conv->is_packed))
      continue;
    const std::string name = text("cudnn-{}-{}", cudnn().cudnnGetVersion(), candidates.size());
    candidates.push_back(
        {name, [&handle, configuration, problem, name] { return build(handle, configuration, problem, name); }});
    if (candidates.size() == kMostCandidates) break;
  }
  return candidates;
}

}  // namespace lw::cuda
