#include <cublasLt.h>

#include <array>

#include "codegen/nvidia_library.h"
#include "cuda/libraries.h"

namespace lw::cuda {
namespace {

// clang-format off
#define LW_CUBLAS_FUNCTIONS(X) \
  X(cublasLtCreate) X(cublasLtGetVersion) X(cublasLtGetStatusString) X(cublasLtMatmul) \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute) \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) X(cublasLtMatrixLayoutSetAttribute) \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulAlgoConfigGetAttribute) X(cublasLtMatmulAlgoCapGetAttribute)
// clang-format on

struct Cublas {
  LW_CUBLAS_FUNCTIONS(LW_DECLARE_FUNCTION)

  Cublas() {
    const SharedLibrary library = codegen::open_nvidia_library(codegen::NvidiaLibrary::CublasLt);
    LW_CUBLAS_FUNCTIONS(LW_BIND_FUNCTION)
  }
};

const Cublas& cublas() {
  static const Cublas api;
  return api;
}

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(ErrorKind::Device, "cuBLASLt failed: {}", cublas().cublasLtGetStatusString(status));
}

// One for each GPU, shared by all threads and never destroyed.
cublasLtHandle_t handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, cublasLtHandle_t>;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[gpu.ordinal];
  if (handle == nullptr) check_cublas(cublas().cublasLtCreate(&handle));
  return handle;
}

template <typename Pointer>
using Owner = std::shared_ptr<std::remove_pointer_t<Pointer>>;

template <typename Setter, typename Object, typename Attribute, typename Value>
void set(Setter setter, const Object& object, Attribute attribute, Value value) {
  check_cublas(setter(object.get(), attribute, &value, sizeof(value)));  // NOLINT(bugprone-sizeof-expression)
}

cudaDataType_t type_of(DType type) {
  if (type == DType::Float64) return CUDA_R_64F;
  if (type == DType::Float32) return CUDA_R_32F;
  return type == DType::Float16 ? CUDA_R_16F : CUDA_R_16BF;
}

// Column-major, as cuBLASLt counts: `rows` are contiguous.
Owner<cublasLtMatrixLayout_t> make_layout(DType type, int64_t rows, int64_t columns, int64_t pitch, int64_t matrices,
                                          int64_t stride) {
  const Cublas& api = cublas();
  cublasLtMatrixLayout_t created = nullptr;
  check_cublas(api.cublasLtMatrixLayoutCreate(&created, type_of(type), rows, columns, columns == 1 ? rows : pitch));
  Owner<cublasLtMatrixLayout_t> layout(created, api.cublasLtMatrixLayoutDestroy);
  if (matrices > 1) {
    set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(matrices));
    set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
  }
  return layout;
}

bool uses_tf32(const LibraryGemm& problem) { return problem.allows_tf32 && problem.gemm.left.dtype == DType::Float32; }

Owner<cublasLtMatmulDesc_t> make_operation(const LibraryGemm& problem) {
  const Cublas& api = cublas();
  cublasLtMatmulDesc_t created = nullptr;
  const bool is_double = problem.output_type == DType::Float64;
  const cublasComputeType_t in_float32 = uses_tf32(problem) ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  check_cublas(api.cublasLtMatmulDescCreate(&created, is_double ? CUBLAS_COMPUTE_64F : in_float32,
                                            is_double ? CUDA_R_64F : CUDA_R_32F));
  Owner<cublasLtMatmulDesc_t> operation(created, api.cublasLtMatmulDescDestroy);
  set(api.cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  cublasLtEpilogue_t epilogue = problem.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  if (problem.bias != nullptr) {
    epilogue = problem.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
    set(api.cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem.bias);
  }
  set(api.cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  return operation;
}

Owner<cublasLtMatmulPreference_t> make_preference() {
  const Cublas& api = cublas();
  cublasLtMatmulPreference_t created = nullptr;
  check_cublas(api.cublasLtMatmulPreferenceCreate(&created));
  Owner<cublasLtMatmulPreference_t> preference(created, api.cublasLtMatmulPreferenceDestroy);
  const auto setter = api.cublasLtMatmulPreferenceSetAttribute;
  set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kMostWorkspaceBytes});
  // Partial sums stay in float32.
  set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(setter, preference, operand, uint32_t{kLeastAlignment});
  return preference;
}

// cuBLASLt has one batch stride, and needs rows that do not overlap.
std::optional<int64_t> batch_stride(const BoundView& view) {
  if (view.shape[2] > 1 && view.strides[2] < view.shape[3]) return std::nullopt;
  if (view.shape[1] == 1) return view.strides[0];
  return view.shape[0] == 1 || view.strides[0] == view.strides[1] * view.shape[1] ? std::optional(view.strides[1])
                                                                                  : std::nullopt;
}

// NVIDIA's bug 6580689: algorithm 66 can give wrong results when its splits do not divide K.
bool is_known_to_be_wrong(const cublasLtMatmulAlgo_t& algorithm, int64_t k_size) {
  const auto read = [&](cublasLtMatmulAlgoConfigAttributes_t attribute) {
    int32_t value = 0;
    size_t written = 0;
    check_cublas(cublas().cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(value), &written));
    return value;
  };
  const int32_t splits = std::abs(read(CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
  return read(CUBLASLT_ALGO_CONFIG_ID) == 66 && splits > 1 && k_size % splits != 0;
}

// By input type, because Hopper's fastest kernels report FMA although they run on tensor cores.
bool reads_tf32(const cublasLtMatmulAlgo_t& algorithm) {
  cublasLtNumericalImplFlags_t flags = 0;
  size_t written = 0;
  check_cublas(cublas().cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS, &flags,
                                                          sizeof(flags), &written));
  return (flags & CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32) != 0;
}

}  // namespace

// The bias runs along cuBLASLt's rows, so this computes the transposed result: right times left transposed.
std::vector<Candidate> cublas_candidates(const Gpu& gpu, const LibraryGemm& problem) {
  const BoundGemm& p = problem.gemm;
  const std::optional<int64_t> left_stride = batch_stride(p.left);
  const std::optional<int64_t> right_stride = batch_stride(p.right);
  if (!left_stride || !right_stride) return {};

  const Cublas& api = cublas();
  cublasLtHandle_t handle = handle_for(gpu);
  const auto operation = make_operation(problem);
  const auto right = make_layout(p.right.dtype, p.k, p.n, p.right.strides[2], p.matrices, *right_stride);
  const auto left = make_layout(p.left.dtype, p.k, p.m, p.left.strides[2], p.matrices, *left_stride);
  const auto result = make_layout(problem.output_type, p.n, p.m, p.n, p.matrices, p.m * p.n);
  std::array<cublasLtMatmulHeuristicResult_t, 6> found{};
  int count = 0;
  if (api.cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), right.get(), left.get(), result.get(), result.get(),
                                         make_preference().get(), found.size(), found.data(),
                                         &count) != CUBLAS_STATUS_SUCCESS) {
    return {};
  }

  std::vector<Candidate> candidates;
  for (int i = 0; i < count; ++i) {
    const cublasLtMatmulHeuristicResult_t choice = found[i];
    if (choice.state != CUBLAS_STATUS_SUCCESS || is_known_to_be_wrong(choice.algo, p.k)) continue;
    // Only tensor cores ignore the low bits of packed weights.
    if (uses_tf32(problem) && !reads_tf32(choice.algo)) continue;
    const auto launch = [=](const Launch& where) {
      const auto scalar = [&](size_t zero_or_one) -> const void* {
        static constexpr std::array<float, 2> kFloats{0, 1};
        static constexpr std::array<double, 2> kDoubles{0, 1};
        if (problem.output_type == DType::Float64) return &kDoubles.at(zero_or_one);
        return &kFloats.at(zero_or_one);
      };
      void* const output = where.frame.buffers[problem.output];
      check_cublas(cublas().cublasLtMatmul(
          handle, operation.get(), scalar(1), problem.gemm.right.address(where.frame), right.get(),
          problem.gemm.left.address(where.frame), left.get(), scalar(problem.residual ? 1 : 0),
          problem.residual ? where.frame.buffers[*problem.residual] : output, result.get(), output, result.get(),
          &choice.algo, where.workspace, choice.workspaceSize, where.stream));
    };
    const Launcher launcher{text("cublasLt-{}-{}", api.cublasLtGetVersion(), i), launch, choice.workspaceSize};
    candidates.push_back({launcher.name, [launcher] { return std::optional(launcher); }});
  }
  return candidates;
}

}  // namespace lw::cuda
