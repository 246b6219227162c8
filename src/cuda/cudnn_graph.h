// cuDNN's graph API. Its C++ front end needs the CUDA runtime library, which Laneway does without.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <map>

#include "codegen/nvidia_library.h"
#include "cuda/libraries.h"

namespace lw::cuda {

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

const Cudnn& cudnn();
void check_cudnn(cudnnStatus_t status);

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

// Its axes are in cuDNN's order. It is not finalised.
Descriptor describe_tensor(int64_t id, DType type, const Shape& shape, const Shape& strides);

struct CudnnGraph {
  std::vector<Descriptor> operations;

  // The addresses of the tensors that are not virtual, by id.
  std::function<std::map<int64_t, const void*>(const plan::Frame&)> addresses;

  std::function<bool(cudnnBackendNumericalNote_t)> is_harmful;
  bool may_compile = false;  // which it does again in every process
  size_t most_candidates = 1;
};

std::vector<Candidate> candidates_for(const Gpu& gpu, const CudnnGraph& graph);

}  // namespace lw::cuda
