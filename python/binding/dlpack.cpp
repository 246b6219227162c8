#include "dlpack.h"

#include <nanobind/stl/pair.h>

namespace lw::python {
namespace {

using nb::dlpack::dltensor;

// DLPack's table of C functions, which nanobind does not declare. It spares the 30 microseconds that torch's
// __dlpack__ takes to order two streams.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  void* unused[4];
  int (*describe)(void* object, dltensor* tensor);  // may be null
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

int gpu_of(nb::dlpack::device device, const std::string& what) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return kHost;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return device.device_id;
    default:
      raise(LANEWAY_INVALID_INPUT,
            what + ": expected host or CUDA memory, got DLPack's device type " + std::to_string(device.device_type));
  }
}

bool is_contiguous(const dltensor& tensor) {
  int64_t stride = 1;
  for (int32_t axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

// Empty where __dlpack__ has to serve. That also says what is wrong with a tensor, and joins two streams of a capture.
std::optional<Buffer> by_exchange_api(nb::handle source, const std::string& what, Prerequisites& after) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object table = nb::getattr(source.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), kName) == 0) return std::nullopt;
  const auto& api = *static_cast<const ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), kName));
  dltensor tensor;
  if (api.major_version != 1 || api.describe == nullptr || api.describe(source.ptr(), &tensor) != 0 ||
      !is_contiguous(tensor)) {
    PyErr_Clear();
    return std::nullopt;
  }
  const int gpu = gpu_of(tensor.device, what);
  if (gpu != kHost) {
    void* stream = nullptr;
    if (api.current_stream(tensor.device.device_type, gpu, &stream) != 0) throw nb::python_error();
    const Stream current{gpu, stream == nullptr ? Stream::kLegacy : reinterpret_cast<uintptr_t>(stream)};
    if (!after.stream) after.add(current);
    if (!after.try_add(current)) return std::nullopt;
  }
  return Buffer(nb::borrow(source),
                wrap(static_cast<std::byte*>(tensor.data) + tensor.byte_offset, dtype_from(tensor.dtype, what),
                     tensor.shape, tensor.ndim),
                gpu);
}

template <typename... Access>
std::optional<Buffer> from_capsule(nb::handle capsule, std::optional<int> gpu, const std::string& what) {
  using Array = nb::ndarray<nb::c_contig, Access...>;
  auto array = std::make_unique<Array>();
  if (!nb::try_cast(capsule, *array, false)) return std::nullopt;
  if (!gpu) gpu = gpu_of({array->device_type(), array->device_id()}, what);
  TensorHandle tensor =
      wrap(const_cast<void*>(array->data()), dtype_from(array->dtype(), what), array->shape_ptr(), array->ndim());
  nb::capsule owner(array.get(), [](void* object) noexcept { delete static_cast<Array*>(object); });
  std::ignore = array.release();
  return Buffer(std::move(owner), std::move(tensor), *gpu);
}

// The producer makes `stream` wait for the tensor.
nb::object capsule_of(nb::handle source, const nb::object& stream) {
  try {
    return source.attr("__dlpack__")(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return source.attr("__dlpack__")(nb::arg("stream") = stream);
}

std::optional<Buffer> by_protocol(nb::object source, bool is_written, const std::string& what, Prerequisites& after) {
  const auto open = is_written ? from_capsule<> : from_capsule<nb::ro>;
  if (PyCapsule_CheckExact(source.ptr())) return open(source, std::nullopt, what);
  if (!nb::hasattr(source, "__dlpack_device__")) {
    throw nb::type_error(
        (what + ": expected an array, or a tensor with DLPack, got " + nb::inst_name(source).c_str()).c_str());
  }
  if (nb::bool_(nb::getattr(source, "requires_grad", nb::none()))) source = source.attr("detach")();
  const auto [type, device] = nb::cast<std::pair<int32_t, int32_t>>(source.attr("__dlpack_device__")());
  const int gpu = gpu_of({type, device}, what);
  if (gpu == kHost) return open(capsule_of(source, nb::none()), gpu, what);
  // Torch refuses to order its work before the per-thread stream.
  if (after.stream.value_or(Stream::kPerThread) != Stream::kPerThread)
    return open(capsule_of(source, nb::int_(*after.stream)), gpu, what);
  const PrivateStream stream(gpu);
  const nb::object capsule = capsule_of(source, nb::int_(stream.number));
  after.add(mark(stream));
  return open(capsule, gpu, what);
}

}  // namespace

Buffer borrow_tensor(nb::handle source, bool is_written, const std::string& what, Prerequisites& after) {
  if (auto dense = by_exchange_api(source, what, after)) return *std::move(dense);
  if (auto dense = by_protocol(nb::borrow(source), is_written, what, after)) return *std::move(dense);
  // A copy by the tensor's own library, and so on the same device.
  nb::object copy;
  if (!is_written && nb::hasattr(source, "contiguous")) {
    copy = source.attr("contiguous")();
  } else if (!is_written && nb::hasattr(source, "copy")) {
    copy = source.attr("copy")(nb::arg("order") = "C");
  }
  if (copy.is_valid()) {
    if (auto dense = by_protocol(std::move(copy), false, what, after)) return *std::move(dense);
  }
  raise(LANEWAY_INVALID_INPUT, what + ": expected a contiguous" + (is_written ? ", writable" : "") + " tensor");
}

}  // namespace lw::python
