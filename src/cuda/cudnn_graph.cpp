#include "cuda/cudnn_graph.h"

namespace lw::cuda {
namespace {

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

cudnnDataType_t cudnn_type(DType type) {
  if (type == DType::Float32) return CUDNN_DATA_FLOAT;
  return type == DType::Float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

bool is_acceptable(const Descriptor& configuration, const CudnnGraph& graph) {
  const Descriptor engine = configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto numerics = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                    std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  const auto behaviour = engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                     std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const auto is_harmful = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           (graph.is_harmful && graph.is_harmful(note));
  };
  return std::ranges::none_of(numerics, is_harmful) &&
         (graph.may_compile || std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0);
}

void execute(Handle& handle, const Descriptor& plan, const CudnnGraph& graph, const Launch& where) {
  Shape ids;
  std::vector<const void*> addresses;
  for (const auto& [id, address] : graph.addresses(where.frame)) {
    ids.push_back(id);
    addresses.push_back(address);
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

std::optional<Launcher> build(Handle& handle, const Descriptor& configuration, const CudnnGraph& graph,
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
  return Launcher{name, [&handle, plan, graph](const Launch& where) { execute(handle, plan, graph, where); }, workspace,
                  &handle.mutex};
}

}  // namespace

const Cudnn& cudnn() {
  static const Cudnn api;
  return api;
}

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail(ErrorKind::Device, "cuDNN failed: {}", cudnn().cudnnGetErrorString(status));
}

Descriptor describe_tensor(int64_t id, DType type, const Shape& shape, const Shape& strides) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kLeastAlignment});
}

std::vector<Candidate> candidates_for(const Gpu& gpu, const CudnnGraph& graph) {
  Handle& handle = cudnn_handle(gpu);
  const std::lock_guard lock(handle.mutex);
  const Descriptor operations = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                    .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.handle)
                                    .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.operations);
  if (!operations.try_to_finalise()) return {};
  const Descriptor heuristics = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                    .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {operations})
                                    .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  if (!heuristics.try_to_finalise()) return {};

  std::vector<Candidate> candidates;
  for (const Descriptor& configuration :
       heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 32)) {
    if (!is_acceptable(configuration, graph)) continue;
    const std::string name = text("cudnn-{}-{}", cudnn().cudnnGetVersion(), candidates.size());
    candidates.push_back(
        {name, [&handle, configuration, graph, name] { return build(handle, configuration, graph, name); }});
    if (candidates.size() == graph.most_candidates) break;
  }
  return candidates;
}

}  // namespace lw::cuda
