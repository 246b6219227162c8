#include "server/inference.h"

#include "server/models/signature.h"
#include "server/protocol/classification.h"

namespace lw::server {
namespace {

using laneway::detail::check;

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

// Null where the GPU cannot use the tensor where it lies, or the host must check its contents.
char* address_in_place(const Region& region, const SharedSpan& span, DType dtype) {
  const bool suits = dtype != DType::String && dtype != DType::Bool && span.offset % size_of(dtype) == 0;
  return suits ? region.device_address(span.offset) : nullptr;
}

}  // namespace

void Inference::choose_model(const Call& call) {
  if (!admission_.has_model()) admission_.choose(service_.repository().find(call.model, call.version));
}

void Inference::select_outputs() {
  const std::vector<TensorFacts>& outputs = model().outputs;
  for (size_t i = 0; i < outputs.size() && request_.outputs.empty(); ++i) selected_.push_back({&outputs[i]});
  for (const WantedOutput& wanted : request_.outputs) {
    const auto declared = std::ranges::find(outputs, wanted.name, &TensorFacts::name);
    if (declared == outputs.end()) {
      std::vector<std::string> names(outputs.size());
      std::ranges::transform(outputs, names.begin(), &TensorFacts::name);
      refuse(Status::Invalid, "unknown output {}; did you mean {}?", quote(wanted.name),
             quote(nearest(wanted.name, names)));
    }
    if (std::ranges::count(selected_, &*declared, &Selected::declared) > 0) {
      refuse(Status::Invalid, "output {} is asked for twice", quote(wanted.name));
    }
    const bool is_shared = wanted.shared.is_given(wanted.name);
    selected_.push_back(
        {&*declared, wanted, is_shared ? service_.regions().find(wanted.shared, wanted.name) : nullptr});
  }
}

laneway::Tensor Inference::take_input(WireTensor& input, const Bytes& body) {
  if (!input.shared.region) {
    if (input.data.owner != body.owner) copies_.add(input.data.view.size());
    return lend(input);
  }
  const Region& region = *regions_.emplace_back(service_.regions().find(input.shared, input.name));
  const uint64_t bytes = input.shared.bytes.value_or(0);
  if (input.dtype != DType::String) check_size(input, bytes);
  if (const char* address = address_in_place(region, input.shared, input.dtype))
    return laneway::Tensor::wrap(address, static_cast<laneway::DType>(input.dtype), input.shape);
  const Inlet copy = service_.allocate(bytes, 0, true, shared_bytes_);
  shared_bytes_ += bytes;
  region.read(input.shared.offset, {copy.data, bytes});
  input.data = copy.bytes;
  settle(input);
  return lend(input);
}

void Inference::start(InferRequest request, const Bytes& body, Errands& errands, std::function<void()> on_end) {
  const ServedModel& served = admission_.served();
  request_ = std::move(request);
  on_end_ = std::move(on_end);
  served.model_for();  // refuses a generator
  select_outputs();
  laneway::Tensors inputs;
  for (WireTensor& input : request_.inputs) {
    // The C API would see only what comes before it.
    if (input.name.find('\0') != std::string::npos) refuse(Status::Invalid, "unknown input {}", quote(input.name));
    const auto declared = std::ranges::find(served.facts.inputs, input.name, &TensorFacts::name);
    if (declared != served.facts.inputs.end()) input.shape = shape_for_model(*declared, input.shape);
    inputs.add(input.name, take_input(input, body));
    if (served.facts.max_batch_size > 0 && !input.shape.empty()) admission_.outcome.rows = input.shape[0];
  }
  const ServedModel::Queue& queue = admission_.enter(request_.priority);

  laneway::RequestOptions options;
  for (const uint64_t microseconds : {request_.timeout_microseconds, queue.timeout_microseconds}) {
    const Seconds timeout(1e-6 * static_cast<double>(microseconds));
    if (microseconds > 0) options.timeout = std::min(timeout, options.timeout.value_or(timeout));
  }
  return served.sequences ? join_sequence(std::move(inputs), std::move(options), errands) : submit(inputs, options);
}

void* Inference::place_output(size_t position, const Shape& shape) const {
  for (const auto& [declared, wanted, region] : selected_) {
    if (declared->position != position || !region || wanted.classes > 0) continue;
    char* const address = address_in_place(*region, wanted.shared, declared->dtype);
    return address != nullptr && element_count(shape) * size_of(declared->dtype) <= wanted.shared.bytes ? address
                                                                                                        : nullptr;
  }
  return nullptr;
}

void Inference::submit(const laneway::Tensors& inputs, const laneway::RequestOptions& options) {
  const laneway::detail::Request named(inputs, {}, options);
  laneway_request request = *named.get();
  if (std::ranges::any_of(selected_, [](const Selected& one) { return one.region && one.region->facts().is_cuda; })) {
    request.place_context = this;
    request.place_output = [](void* self, size_t position, const int64_t* shape, size_t rank) {
      return static_cast<Inference*>(self)->place_output(position, Shape(shape, shape + rank));
    };
  }
  laneway_future* future = nullptr;
  check(laneway_model_submit(admission_.served().model_for(request_.priority).handle(), &request, &future));
  future_.reset(future);
  check(laneway_future_notify(
      future, [](void* self) { static_cast<Inference*>(self)->on_end_(); }, this));
}

void Inference::join_sequence(laneway::Tensors inputs, laneway::RequestOptions options, Errands& errands) {
  if (admission_.outcome.rows != 1)
    refuse(Status::Invalid, "a request of a sequence has one row, not {}", admission_.outcome.rows);
  options.should_cancel = [this] { return is_cancelled_.load(); };
  // The callback is a copy, since this object may be gone before it returns.
  const auto on_end = [this, wake = on_end_, start = Clock::now()](laneway::Tensors outputs, std::exception_ptr error) {
    results_ = std::move(outputs);
    error_ = std::move(error);
    admission_.outcome.computed = Clock::now() - start;
    admission_.outcome.batch_size = 1;
    wake();
  };
  admission_.served().sequences->add({request_.sequence, std::move(inputs), std::move(options), on_end}, errands);
}

void Inference::cancel() {
  is_cancelled_ = true;
  laneway_future_cancel(future_.get());
}

void Inference::collect_results() {
  if (error_) std::rethrow_exception(error_);
  if (!future_) return;
  const std::vector<laneway::TensorInfo>& declared = admission_.served().model_for().outputs();
  laneway::detail::TensorHandles handles(declared.size());
  check(laneway_future_get(future_.get(), handles.data()));
  for (size_t i = 0; i < declared.size(); ++i) results_.add(declared[i].name, laneway::Tensor(handles.take(i)));

  laneway_timing timing{.struct_size = sizeof(timing)};
  check(laneway_future_timing(future_.get(), &timing));
  admission_.outcome.queued = from_seconds(timing.queue_seconds);
  admission_.outcome.computed = from_seconds(timing.run_seconds);
  admission_.outcome.batch_size = timing.batch_size;
}

WireTensor Inference::give_output(const Selected& selected, const laneway::Tensor& result) const {
  const auto& [declared, wanted, region] = selected;
  WireTensor output{declared->name, static_cast<DType>(result.dtype()), shape_for_client(*declared, result.shape()),
                    wire_data_of(result), wanted.is_binary.value_or(request_.wants_binary)};
  if (wanted.classes > 0)
    output = classify(output, model().max_batch_size > 0, wanted.classes, declared->extras.labels);
  if (!region) return output;
  const Bytes data = std::exchange(output.data, {});
  if (data.view.size() > wanted.shared.bytes) {
    refuse(Status::Invalid, "output {} has {} bytes, and its shared_memory_byte_size is {}", quote(output.name),
           data.view.size(), wanted.shared.bytes.value_or(0));
  }
  if (data.view.data() != region->device_address(wanted.shared.offset)) region->write(wanted.shared.offset, data.view);
  output.is_binary = false;
  output.shared = {wanted.shared.region, wanted.shared.offset, data.view.size()};
  return output;
}

InferResponse Inference::finish() {
  collect_results();
  InferResponse response{model().name, model().version, request_.id};
  for (const Selected& selected : selected_) {
    const laneway::Tensor& result = future_ ? results_[selected.declared->position] : results_[selected.declared->name];
    if (result.dtype() != laneway::DType::Optional) response.outputs.push_back(give_output(selected, result));
  }
  return response;
}

}  // namespace lw::server
