#include "operands.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "dlpack.h"
#include "values.h"

namespace lw::python {
namespace {

// laneway.Tensor. Importing may give up the GIL, so no static initialiser does it.
nb::handle tensor_class() {
  static nb::handle found;
  if (!found.is_valid()) found = nb::object(nb::module_::import_("laneway._tensor").attr("Tensor")).release();
  return found;
}

std::string describe(nb::handle name, bool is_written) {
  return (is_written ? "output \"" : "input \"") + std::string(nb::cast<const char*>(name)) + '"';
}

nb::dict as_dict(nb::handle tensors, const std::string& role) {
  if (PyDict_CheckExact(tensors.ptr())) return nb::borrow<nb::dict>(tensors);
  if (!nb::isinstance(tensors, nb::module_::import_("collections.abc").attr("Mapping")))
    throw nb::type_error(
        (role + ": expected a dict from names to arrays, got " + nb::inst_name(tensors).c_str()).c_str());
  return nb::borrow<nb::dict>(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(tensors));
}

laneway_memory memory_named(nb::handle name) {
  const std::string_view text = nb::isinstance<nb::str>(name) ? nb::borrow<nb::str>(name).c_str() : "";
  if (text == "host" || text == "device") return text == "host" ? LANEWAY_MEMORY_HOST : LANEWAY_MEMORY_DEVICE;
  raise(LANEWAY_INVALID_ARGUMENT,
        std::string(R"(output_memory: expected "host" or "device", got )") + nb::repr(name).c_str());
}

bool have_one_shape(const laneway_tensor* first, const laneway_tensor* second) {
  return std::ranges::equal(std::span(laneway_tensor_shape(first), laneway_tensor_rank(first)),
                            std::span(laneway_tensor_shape(second), laneway_tensor_rank(second)));
}

}  // namespace

Operands::Operands(const Model& model, nb::handle inputs, nb::handle outputs, nb::handle output_memory,
                   std::optional<uintptr_t> stream)
    : after{.stream = stream}, output_names_(model.output_names) {
  check_process(model.needs_gpu);
  release_finished();
  take_all(model, inputs, false);
  input_count_ = named_.size();
  if (!output_memory.is_none()) {
    output_memory_ = memory_named(output_memory);
  } else if (gpu_ != kHost && model.has_flat_outputs && (stream || !model.prefers_host)) {
    output_memory_ = LANEWAY_MEMORY_DEVICE;
  }
  if (!outputs.is_none()) take_all(model, outputs, true);
  if (gpu_ == kHost && !model.gpus.empty()) gpu_ = model.gpus[0];
}

void Operands::take_all(const Model& model, nb::handle tensors, bool are_written) {
  const std::string role = are_written ? "out" : "inputs";
  const nb::dict entries = as_dict(tensors, role);
  for (const auto& [key, value] : entries) {
    Py_ssize_t length = 0;
    const char* name = PyUnicode_Check(key.ptr()) ? PyUnicode_AsUTF8AndSize(key.ptr(), &length) : nullptr;
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (name == nullptr || std::cmp_not_equal(std::strlen(name), length))
      throw nb::type_error((role + ": expected names as keys, got " + nb::repr(key).c_str()).c_str());
    const Operand& operand = operands_.emplace_back(take(model, nb::borrow(key), nb::borrow(value), are_written));
    const Buffer& buffer = operand.shared != nullptr ? *operand.shared : operand.borrowed;
    if (buffer.gpu != kHost && buffer.gpu != gpu_) settle_on(model, buffer.gpu, describe(operand.name, are_written));
    buffer.add_users_to(after);
    named_.push_back({name, buffer.tensor.get()});
  }
}

Operands::Operand Operands::take(const Model& model, nb::object name, nb::object value, bool is_written) {
  nb::object source = value;
  TensorHandle array = borrow_array(value, is_written);
  if (!array) {
    if (value.type().is(tensor_class())) {
      source = value.attr("_buffer");
    } else if (!is_array(value) && (is_written || nb::hasattr(value, "__dlpack__"))) {
      Buffer borrowed = borrow_tensor(value, is_written, describe(name, is_written), after);
      return {std::move(name), std::move(value), std::move(borrowed)};
    } else if (is_written) {
      raise(LANEWAY_INVALID_INPUT,
            describe(name, true) + ": expected a contiguous, writable array of a type that Laneway has");
    } else {
      source = model.convert_input(name, value);
      array = borrow_array(source, false);
    }
  }
  Buffer* const shared = array ? nullptr : &nb::cast<Buffer&>(source);
  return {std::move(name), std::move(value), Buffer(std::move(source), std::move(array)), shared};
}

// Of a runtime's GPUs, the one that holds a request's tensors runs it.
void Operands::settle_on(const Model& model, int gpu, const std::string& what) {
  const bool is_known = std::ranges::find(model.gpus, gpu) != model.gpus.end();
  if (!is_known || gpu_ != kHost) {
    raise(LANEWAY_INVALID_INPUT,
          what + " is on cuda:" + std::to_string(gpu) + ", and " +
              (is_known ? "an earlier tensor is on another GPU" : "the model is on " + model.device));
  }
  gpu_ = gpu;
}

laneway_request Operands::request(std::optional<double> timeout, Interruption& interruption) const {
  return {.struct_size = sizeof(laneway_request),
          .inputs = named_.data(),
          .input_count = input_count_,
          .outputs = named_.data() + input_count_,
          .output_count = named_.size() - input_count_,
          .timeout_seconds = timeout == 0.0 ? -1 : timeout.value_or(0),
          .should_cancel = Interruption::has_come,
          .cancel_context = &interruption,
          .output_memory = output_memory_,
          .reallocate_outputs = reallocates_outputs ? 1 : 0};
}

const Operands::Operand* Operands::given_as(nb::handle output_name) const {
  for (const Operand& output : std::span(operands_).subspan(input_count_)) {
    if (output.name.equal(output_name)) return &output;
  }
  return nullptr;
}

bool Operands::allocates_on_host() const {
  if (output_memory_ != LANEWAY_MEMORY_HOST) return false;
  for (const nb::handle name : output_names_) {
    if (given_as(name) == nullptr) return true;
  }
  return reallocates_outputs;
}

nb::dict Operands::name(std::vector<TensorHandle> results, const std::shared_ptr<Enqueued>& writer,
                        size_t* new_bytes) const {
  nb::dict outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i]) continue;
    const nb::handle name = output_names_[i];
    const Operand* given = given_as(name);
    if (given != nullptr &&
        (!reallocates_outputs || have_one_shape(results[i].get(), named_[given - operands_.data()].tensor))) {
      if (given->shared != nullptr) given->shared->writer = writer;
      outputs[name] = given->value;
    } else if (output_memory_ == LANEWAY_MEMORY_HOST || !is_flat(laneway_tensor_dtype(results[i].get()))) {
      outputs[name] = into_object(std::move(results[i]));
    } else {
      if (new_bytes != nullptr) *new_bytes += laneway_tensor_bytes(results[i].get());
      Buffer buffer(nb::none(), std::move(results[i]), gpu_);
      buffer.writer = writer;
      outputs[name] = tensor_class()(std::move(buffer));
    }
  }
  return outputs;
}

}  // namespace lw::python
