#include "server/inference.h"

#include "server/models/signature.h"
#include "server/protocol/classification.h"

namespace lw::server {
namespace {

using laneway::detail::check;

laneway::Tensor lend(const WireTensor& input) {
  if (input.dtype != DType::String) {
    return laneway::Tensor::wrap(input.data.view.data(), static_cast<laneway::DType>(input.dtype), input.shape);
  }
  const std::vector<std::string_view> strings = split_strings(input);
  return laneway::Tensor::of_strings({strings.begin(), strings.end()}, input.shape);
}

Bytes wire_data_of(const laneway::Tensor& tensor) {
  if (tensor.dtype() != laneway::DType::String) {
    return {{static_cast<const char*>(tensor.data()), tensor.bytes()}, std::make_shared<laneway::Tensor>(tensor)};
  }
  std::string data;
  for (const std::string& element : tensor.strings()) append_string(data, element);
  return Bytes::own(std::move(data));
}

std::chrono::nanoseconds from_seconds(double seconds) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(Seconds(seconds));
}

}  // namespace

Inference::~Inference() {
  outcome_.total = Clock::now() - arrival_;
  (served_ ? *served_->usage : service_.unplaced).record(outcome_);
  if (served_) served_->version_usage->record(outcome_);
  if (outcome_.status == Status::Internal) service_.suspects_device = true;
}

void Inference::refuse_overload() const {
  refuse(Status::Overloaded, "{} is overloaded, with {} requests in flight; try again later",
         quote(served_->facts.name), served_->max_queue);
}

void Inference::choose_model(const Call& call) {
  served_ = service_.repository().find(call.model, call.version);
  if (service_.health == Service::Health::Broken) refuse(Status::Unavailable, "the device has failed");
  if (served_->usage->in_flight >= served_->max_queue) refuse_overload();
}

void Inference::select_outputs() {
  const std::vector<TensorFacts>& outputs = served_->facts.outputs;
  for (size_t i = 0; i < outputs.size() && request_.outputs.empty(); ++i)
    selected_.push_back({i, request_.wants_binary});
  for (const WantedOutput& wanted : request_.outputs) {
    const auto index =
        static_cast<size_t>(std::ranges::find(outputs, wanted.name, &TensorFacts::name) - outputs.begin());
    if (index == outputs.size()) {
      std::vector<std::string> names(outputs.size());
      std::ranges::transform(outputs, names.begin(), &TensorFacts::name);
      refuse(Status::Invalid, "unknown output {}; did you mean {}?", quote(wanted.name),
             quote(nearest(wanted.name, names)));
    }
    if (std::ranges::count(selected_, index, &Selected::index) > 0) {
      refuse(Status::Invalid, "output {} is asked for twice", quote(wanted.name));
    }
    selected_.push_back({index, wanted.is_binary.value_or(request_.wants_binary), wanted.classes});
  }
}

void Inference::start(InferRequest request, const Bytes& body, std::function<void()> on_end) {
  request_ = std::move(request);
  select_outputs();
  laneway::Tensors inputs;
  for (WireTensor& input : request_.inputs) {
    // The C API would see only what comes before it.
    if (input.name.find('\0') != std::string::npos) refuse(Status::Invalid, "unknown input {}", quote(input.name));
    const auto declared = std::ranges::find(served_->facts.inputs, input.name, &TensorFacts::name);
    if (declared != served_->facts.inputs.end()) input.shape = shape_for_model(*declared, input.shape);
    inputs.add(input.name, lend(input));
    if (input.data.owner != body.owner) copies_.add(input.data.view.size());
    if (served_->facts.max_batch_size > 0 && !input.shape.empty()) outcome_.rows = input.shape[0];
  }
  if (!place_.emplace(served_->usage->in_flight).try_add(1, served_->max_queue)) refuse_overload();

  laneway::RequestOptions options;
  for (const uint64_t microseconds : {request_.timeout_microseconds, served_->timeout_microseconds}) {
    const Seconds timeout(1e-6 * static_cast<double>(microseconds));
    if (microseconds > 0) options.timeout = std::min(timeout, options.timeout.value_or(timeout));
  }
  laneway_future* future = nullptr;
  check(laneway_model_submit(served_->model.handle(), laneway::detail::Request(inputs, {}, options).get(), &future));
  future_.reset(future);
  on_end_ = std::move(on_end);
  check(laneway_future_notify(
      future, [](void* self) { static_cast<Inference*>(self)->on_end_(); }, this));
}

InferResponse Inference::finish() {
  laneway::detail::TensorHandles handles(served_->model.outputs().size());
  check(laneway_future_get(future_.get(), handles.data()));
  const std::vector<laneway::Tensor> results = handles.take_all<laneway::Tensor>();

  laneway_timing timing{.struct_size = sizeof(timing)};
  check(laneway_future_timing(future_.get(), &timing));
  outcome_.queued = from_seconds(timing.queue_seconds);
  outcome_.computed = from_seconds(timing.run_seconds);
  outcome_.batch_size = timing.batch_size;

  InferResponse response{served_->facts.name, served_->facts.version, std::move(request_.id)};
  for (const auto& [index, is_binary, classes] : selected_) {
    const TensorFacts& declared = served_->facts.outputs[index];
    const laneway::Tensor& result = results[declared.position];
    if (result.dtype() == laneway::DType::Optional) continue;  // it is absent
    WireTensor output{declared.name, static_cast<DType>(result.dtype()), shape_for_client(declared, result.shape()),
                      wire_data_of(result), is_binary};
    if (classes > 0) output = classify(output, served_->facts.max_batch_size > 0, classes, declared.extras.labels);
    response.outputs.push_back(std::move(output));
  }
  return response;
}

}  // namespace lw::server
