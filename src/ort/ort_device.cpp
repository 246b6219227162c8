#include "ort/ort_device.h"

#include <algorithm>
#include <cstring>

#include "onnx/document.h"
#include "ort/provider.h"
#include "ort/row_merger.h"
#include "ort/session.h"
#include "ort/values.h"
#include "trace/span.h"

namespace lw::ort {
namespace {

using Outputs = std::vector<std::optional<Tensor>>;

std::vector<Tensor> zeros_like(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> zeros = tensors;
  for (Tensor& tensor : zeros) {
    if (!is_flat(tensor.dtype)) continue;
    tensor = Tensor::allocate(tensor.dtype, tensor.shape);
    std::memset(tensor.data, 0, tensor.bytes());
  }
  return zeros;
}

// ORT hands these back as the memory of an input, an initializer or another output.
std::vector<bool> find_aliases(const onnx::Model& model) {
  const auto& [inputs, outputs, initializers] = model.signature;
  std::vector<bool> found;
  found.reserve(outputs.size());
  for (const TensorInfo& output : outputs) {
    found.push_back(std::ranges::count(inputs, output.name, &TensorInfo::name) > 0 ||
                    std::ranges::count(outputs, output.name, &TensorInfo::name) > 1 ||
                    std::ranges::count(model.document->graph.initializers, output.name, &onnx::StoredTensor::name) > 0);
  }
  return found;
}

std::unique_ptr<Session> open_in_turn(const Provider& provider, const onnx::Model& model, Precision precision) {
  const auto turn = provider.take_turn();
  return open_session(provider.library(), model, [&] {
    Owned<OrtSessionOptions> options = provider.session_options(precision);
    if (provider.is_cpu() || model.path.empty()) return options;
    // What a provider has compiled ahead lies beside the model.
    const Library& library = provider.library();
    library.check(
        library.api().AddSessionConfigEntry(options.get(), "ep.context_file_path", model.path.string().c_str()));
    return options;
  });
}

class OrtExecutable final : public Executable {
 public:
  OrtExecutable(const Provider& provider, const onnx::Model& model, Precision precision)
      : provider_(provider),
        merger_(model),
        is_alias_(find_aliases(model)),
        session_(open_in_turn(provider, model, precision)) {}

  ~OrtExecutable() override {
    const auto turn = provider_.take_turn();
    session_.reset();
  }

  Demand admit(Request& request) const override { return merger_.demand_of(request); }
  std::vector<bool> inputs_with_rows() const override { return merger_.inputs_with_rows(); }

  void run(Lane& /*lane*/, const Batch& batch) const override {
    for (Request* request : batch.requests) request->outputs.resize(is_alias_.size());
    if (batch.requests.size() == 1) return run_alone(*batch.requests.front());
    trace::Span joining = trace::Span::of_batch(trace::Kind::CopyIn);
    const std::vector<Tensor> inputs = merger_.join(batch.requests);
    joining.end();
    const auto turn = provider_.take_turn();
    trace::Span computing = trace::Span::of_batch(trace::Kind::Compute);
    const std::vector<Tensor> results = infer(inputs);
    computing.end();
    const trace::Span dealing = trace::Span::of_batch(trace::Kind::CopyOut);
    merger_.deal(results, batch.requests);
  }

  // The shapes that a file declares are often wrong or missing, and ORT knows the true ones only by running.
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    const auto turn = provider_.take_turn();
    std::vector<Tensor> results;
    try {
      results = infer(inputs);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidInput) throw;
      // The caller need not have filled the inputs yet.
      results = infer(zeros_like(inputs));
    }
    std::vector<Shape> shapes;
    shapes.reserve(results.size());
    for (const Tensor& result : results) shapes.push_back(result.shape);
    return shapes;
  }

 private:
  // Any other output is copied out of ORT's memory.
  bool gives_plain(size_t output) const { return is_plain(session_->signature().outputs[output].dtype); }

  void run_alone(Request& request) const {
    const auto turn = provider_.take_turn();
    const Outputs targets = direct_targets(request.outputs);
    std::vector<Tensor> results;
    try {
      const trace::Span computing = trace::Span::of_batch(trace::Kind::Compute);
      results = infer(request.inputs, targets);
    } catch (const Error& error) {
      const bool has_targets = std::ranges::any_of(targets, [](const auto& target) { return target.has_value(); });
      if (!has_targets || error.kind() != ErrorKind::InvalidInput) throw;
      // If a given output has the wrong shape, only a run without it shows the right one.
      results = infer(request.inputs);
    }
    const trace::Span delivering = trace::Span::of_batch(trace::Kind::CopyOut);
    for (size_t i = 0; i < results.size(); ++i) {
      std::optional<Tensor>& output = request.outputs[i];
      const bool is_written =
          targets[i] && targets[i]->data == results[i].data && targets[i]->shape == results[i].shape;
      if (is_written) continue;
      // Another provider's result would be released whenever its owner likes, outside any turn.
      if (!output && (!gives_plain(i) || (provider_.is_cpu() && !is_alias_[i]))) {
        output = std::move(results[i]);
      } else {
        copy_into(output, session_->signature().outputs[i].name, results[i]);
      }
    }
  }

  // The given outputs that ORT may write straight into. When it copies from a device, it checks only their sizes.
  Outputs direct_targets(const Outputs& given) const {
    Outputs targets(given.size());
    for (size_t i = 0; provider_.is_cpu() && i < given.size(); ++i) {
      const std::optional<Tensor>& output = given[i];
      if (output && gives_plain(i) && output->dtype == session_->signature().outputs[i].dtype && !is_alias_[i])
        targets[i] = output;
    }
    return targets;
  }

  // Call it, and release its results, within a turn. A result is its target where it has one.
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs, Outputs targets = {}) const {
    const Library& library = provider_.library();
    std::vector<Owned<OrtValue>> values;
    values.reserve(inputs.size());
    const Signature& signature = session_->signature();
    for (const Tensor& input : inputs) {
      const size_t i = values.size();
      const size_t own = signature.inputs.size();
      values.push_back(i >= own && input.dtype == DType::Optional
                           ? Owned<OrtValue>(nullptr, library.api().ReleaseValue)
                           : to_ort(library, input, i < own ? signature.inputs[i] : signature.initializers[i - own]));
    }

    std::vector<Owned<OrtValue>> outputs = session_->empty_outputs();
    targets.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto& target = targets[i]) outputs[i] = library.wrap(*target);
    }
    session_->run(values, outputs);

    std::vector<Tensor> results;
    results.reserve(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!targets[i])
        targets[i] = gives_plain(i) ? library.adopt(std::move(outputs[i])) : copy_from_ort(library, outputs[i].get());
      results.push_back(*std::move(targets[i]));
    }
    return results;
  }

  Provider provider_;
  RowMerger merger_;
  std::vector<bool> is_alias_;  // for each output
  std::unique_ptr<Session> session_;
};

class OrtDevice final : public SessionDevice {
 public:
  explicit OrtDevice(Provider provider) : provider_(std::move(provider)) {}

  std::string name() const override { return provider_.device_name(); }

  Traits traits() const override {
    if (provider_.is_cpu()) return {.default_lanes = usable_cores()};
    return {.is_serial = true, .prefers_batches = true};
  }

  std::unique_ptr<Lane> create_lane() override { return std::make_unique<Lane>(); }

  std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) override {
    return std::make_shared<OrtExecutable>(provider_, model, precision);
  }

 private:
  Provider provider_;
};

}  // namespace

std::shared_ptr<SessionDevice> open_device(const DeviceOptions& options) {
  const Library& library = Library::open_or_find(options.library);
  return std::make_shared<OrtDevice>(Provider(library, options.provider, options.provider_options));
}

}  // namespace lw::ort
