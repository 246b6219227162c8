#include "ort/ort_device.h"

#include <algorithm>
#include <cstring>

#include "ort/session.h"

namespace lw::ort {
namespace {

using Outputs = std::vector<std::optional<Tensor>>;

void copy_into(std::optional<Tensor>& target, const Tensor& source, const std::string& name) {
  const Tensor& output = prepare_output(target, name, source.dtype, source.shape);
  if (source.bytes() > 0) std::memmove(output.data, source.data, source.bytes());
}

std::vector<Tensor> zeros_like(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> zeros;
  for (const Tensor& tensor : tensors) {
    zeros.push_back(Tensor::allocate(tensor.dtype, tensor.shape));
    std::memset(zeros.back().data, 0, tensor.bytes());
  }
  return zeros;
}

Owned<OrtSessionOptions> cpu_options(const Library& library, bool share_threads) {
  Owned<OrtSessionOptions> options = library.session_options();
  if (share_threads) library.check(library.api().DisablePerSessionThreads(options.get()));
  return options;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Library& library, const onnx::Model& model, bool share_threads)
      : library_(library), session_(library, model, cpu_options(library, share_threads).get()) {
    for (const TensorInfo& output : model.signature.outputs) {
      is_an_input_.push_back(std::ranges::count(model.signature.inputs, output.name, &TensorInfo::name) > 0);
    }
  }

  void run(Lane& /*lane*/, Request& request) const override {
    request.outputs.resize(is_an_input_.size());
    const bool has_targets = std::ranges::any_of(request.outputs, [](const auto& output) { return bool{output}; });
    try {
      execute(request.inputs, request.outputs, /*in_place=*/true);
    } catch (const Error& error) {
      if (!has_targets || error.kind() != ErrorKind::InvalidInput) throw;
      // If a given output has the wrong shape, only a run without it shows the right one.
      execute(request.inputs, request.outputs, /*in_place=*/false);
    }
  }

  // The shapes that a file declares are often wrong or missing, and ORT knows the true ones only by running.
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    Outputs outputs(is_an_input_.size());
    try {
      execute(inputs, outputs, /*in_place=*/false);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidInput) throw;
      // The caller need not have filled the inputs yet.
      execute(zeros_like(inputs), outputs, /*in_place=*/false);
    }
    std::vector<Shape> shapes;
    for (const auto& output : outputs) shapes.push_back(output->shape);
    return shapes;
  }

 private:
  // With `in_place`, ORT writes straight into the outputs that are given.
  void execute(const std::vector<Tensor>& inputs, Outputs& outputs, bool in_place) const {
    const std::vector<TensorInfo>& declared = session_.signature().outputs;
    std::vector<Owned<OrtValue>> values;
    values.reserve(inputs.size());
    for (const Tensor& input : inputs) values.push_back(library_.wrap(input));

    std::vector<Owned<OrtValue>> results = session_.empty_outputs();
    std::vector<bool> bound(outputs.size());
    for (size_t i = 0; in_place && i < outputs.size(); ++i) {
      const std::optional<Tensor>& output = outputs[i];
      if (!output || output->dtype != declared[i].dtype || is_an_input_[i]) continue;
      results[i] = library_.wrap(*output);
      bound[i] = true;
    }
    session_.run(values, results);

    for (size_t i = 0; i < outputs.size(); ++i) {
      if (bound[i]) continue;
      Tensor result = library_.adopt(std::move(results[i]));
      if (outputs[i] || is_an_input_[i]) {
        copy_into(outputs[i], result, declared[i].name);
      } else {
        outputs[i] = std::move(result);
      }
    }
  }

  const Library& library_;
  Session session_;
  std::vector<bool> is_an_input_;  // for each output; ORT hands such an output back as the caller's own memory
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const Library& library) : library_(library) {}

  std::string name() const override { return "cpu"; }
  int default_lanes() const override { return usable_cores(); }
  std::unique_ptr<Lane> create_lane() override { return std::make_unique<Lane>(); }

  std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) override {
    if (precision == Precision::Fp16 || precision == Precision::Bf16) {
      fail(ErrorKind::Unsupported,
           "the cpu device cannot use precision {}: ONNX Runtime's CPU provider runs a model in its own types; leave "
           "the precision out, or use the cuda or the reference device",
           precision == Precision::Fp16 ? "fp16" : "bf16");
    }
    try {
      return std::make_shared<CpuExecutable>(library_, model, /*share_threads=*/true);
    } catch (const Error& error) {
      // A library has one environment. If the program made it before Laneway did, it may have no thread pool.
      if (std::string_view(error.what()).find("CreateEnvWithGlobalThreadPools") == std::string_view::npos) throw;
      return std::make_shared<CpuExecutable>(library_, model, /*share_threads=*/false);
    }
  }

 private:
  const Library& library_;
};

}  // namespace

std::shared_ptr<Device> open_cpu_device(const Library& library) { return std::make_shared<CpuDevice>(library); }

std::shared_ptr<Device> open_cpu_device() { return open_cpu_device(Library::find()); }

}  // namespace lw::ort
