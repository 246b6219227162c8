// ONNX Runtime's three set-ups: shared, sessions and expert.
#include <map>

#include "base/parallel.h"
#include "base/paths.h"
#include "cli/bench/expert_caller.h"
#include "cli/bench/gpu.h"
#include "cli/bench/side.h"
#include "ort/session.h"

namespace lw::cli {
namespace {

using Values = std::vector<ort::Owned<OrtValue>>;

class PlainCaller final : public Caller {
 public:
  PlainCaller(const ort::Library& library, const ort::Session& session, std::span<const Tensors> examples)
      : library_(library), session_(session), outputs_(session.empty_outputs()) {
    for (const Tensors& example : examples) {
      Values& inputs = requests_.emplace_back();
      for (const Tensor& input : example) inputs.push_back(library.wrap(input));
    }
  }

  void call(size_t example) override {
    for (auto& output : outputs_) output.reset();
    session_.run(requests_[example], outputs_);
  }

  Tensors take_outputs() override {
    Tensors outputs;
    outputs.reserve(outputs_.size());
    for (auto& output : outputs_) outputs.push_back(library_.adopt(std::move(output)));
    return outputs;
  }

 private:
  const ort::Library& library_;
  const ort::Session& session_;
  std::vector<Values> requests_;
  Values outputs_;
};

// The size of each named free dimension; -1 where the inputs give it more than one.
std::map<std::string, int64_t> free_sizes(const std::vector<TensorInfo>& declared, const Tensors& inputs) {
  std::map<std::string, int64_t> sizes;
  for (size_t i = 0; i < declared.size(); ++i) {
    for (size_t axis = 0; axis < declared[i].shape.size(); ++axis) {
      if (declared[i].shape[axis] >= 0 || declared[i].dim_names[axis].empty()) continue;
      int64_t& size = sizes.emplace(declared[i].dim_names[axis], inputs[i].shape[axis]).first->second;
      if (size != inputs[i].shape[axis]) size = -1;
    }
  }
  return sizes;
}

class OrtSide final : public Side {
 public:
  OrtSide(const Job& job, std::span<const Workload> workloads, const Gpu* gpu)
      : job_(job),
        workloads_(workloads),
        gpu_(gpu),
        library_(ort::Library::open(job.ort_library)),
        is_shared_(job.side == "shared"),
        is_expert_(job.side == "expert"),
        sessions_(job.models.size()) {
    if (is_expert_) require_fixed_output_shapes();
  }

  void load(size_t model, size_t threads) override {
    std::vector<std::unique_ptr<ort::Session>>& sessions = sessions_[model];
    const size_t first = sessions.size();
    const size_t count = is_shared_ ? 1 : threads;
    // The first options load the provider's library, so they are made in turn. Sessions can be made all at once.
    std::vector<ort::Owned<OrtSessionOptions>> options;
    for (size_t i = first; i < count; ++i) {
      options.push_back(session_options(is_expert_ ? streams_.emplace_back(gpu_->create_stream()) : nullptr));
    }
    sessions.resize(count);
    const onnx::Model file = onnx::read_file(path_of(job_.models[model]));
    parallel_for(options.size(), [&](size_t i) {
      sessions[first + i] = std::make_unique<ort::Session>(library_, file, options[i].get());
    });
  }

  std::unique_ptr<Caller> open(size_t model, size_t thread, std::span<const Tensors> examples) override {
    const ort::Session& session = *sessions_[model][is_shared_ ? 0 : thread];
    if (!is_expert_) return std::make_unique<PlainCaller>(library_, session, examples);
    return make_expert_caller(library_, session, *gpu_, streams_[thread], examples, job_.right_outputs[0]);
  }

 private:
  void require_fixed_output_shapes() const {
    for (const Tensors& outputs : job_.right_outputs) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].shape == job_.right_outputs[0][i].shape) continue;
        fail(ErrorKind::Unsupported, "the shape of output {} depends on the data, so no graph can be captured",
             quote(workloads_[0].signature().outputs[i].name));
      }
    }
  }

  ort::Owned<OrtSessionOptions> session_options(CUstream stream) const {
    const ort::Api& api = library_.api();
    ort::Owned<OrtSessionOptions> options = library_.session_options();
    // With a GPU, a pool for each of many sessions would only spin beside the callers. The shared session keeps its
    // own, for the operators that the CUDA provider leaves to the CPU.
    library_.check(api.SetIntraOpNumThreads(options.get(), gpu_ != nullptr && !is_shared_ ? 1 : usable_cores()));
    if (gpu_ == nullptr) return options;

    library_.require_cuda_functions();
    if (is_expert_) {
      for (const auto& [name, size] : free_sizes(workloads_[0].signature().inputs, workloads_[0].request(0))) {
        if (size >= 0) library_.check(api.AddFreeDimensionOverrideByName(options.get(), name.c_str(), size));
      }
    }
    library_.check(api.SessionOptionsAppendExecutionProvider_CUDA_V2(options.get(), cuda_options(stream).get()));
    return options;
  }

  ort::Owned<OrtCUDAProviderOptionsV2> cuda_options(CUstream stream) const {
    const std::string ordinal = std::to_string(gpu_->ordinal());
    std::vector<const char*> keys;
    std::vector<const char*> values;
    const auto set = [&](const char* key, const char* value) {
      keys.push_back(key);
      values.push_back(value);
    };
    set("device_id", ordinal.c_str());
    if (job_.settings.precision == "fp32") set("use_tf32", "0");
    if (is_expert_) {
      set("enable_cuda_graph", "1");
      set("prefer_nhwc", "1");
    }

    const ort::Api& api = library_.api();
    auto options = library_.create(api.CreateCUDAProviderOptions, api.ReleaseCUDAProviderOptions);
    // This call resets every option that it does not name, so the stream comes after it.
    library_.check(api.UpdateCUDAProviderOptions(options.get(), keys.data(), values.data(), keys.size()));
    if (is_expert_)
      library_.check(api.UpdateCUDAProviderOptionsWithValue(options.get(), "user_compute_stream", stream));
    return options;
  }

  const Job& job_;
  std::span<const Workload> workloads_;
  const Gpu* gpu_;
  const ort::Library& library_;
  bool is_shared_;
  bool is_expert_;
  std::vector<CUstream> streams_;  // the expert set-up's, for each session of its one model
  std::vector<std::vector<std::unique_ptr<ort::Session>>> sessions_;  // by model
};

}  // namespace

std::unique_ptr<Side> make_ort_side(const Job& job, std::span<const Workload> workloads, const Gpu* gpu) {
  return std::make_unique<OrtSide>(job, workloads, gpu);
}

}  // namespace lw::cli
