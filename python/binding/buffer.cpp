#include "buffer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <cstring>

#include "dlpack.h"

namespace lw::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes are shared with NumPy as they are");

using Code = nb::dlpack::dtype_code;

struct ElementType {
  laneway_dtype dtype;
  int numpy;
  Code dlpack;
  uint8_t bits;

  nb::dlpack::dtype as_dlpack() const { return {static_cast<uint8_t>(dlpack), bits, 1}; }
};

constexpr std::array<ElementType, 24> kTypes{{
    {LANEWAY_FLOAT32, NPY_FLOAT32, Code::Float, 32},
    {LANEWAY_INT64, NPY_INT64, Code::Int, 64},
    {LANEWAY_INT64, NPY_LONGLONG, Code::Int, 64},
    {LANEWAY_FLOAT16, NPY_FLOAT16, Code::Float, 16},
    {LANEWAY_FLOAT64, NPY_FLOAT64, Code::Float, 64},
    {LANEWAY_INT32, NPY_INT32, Code::Int, 32},
    {LANEWAY_INT16, NPY_INT16, Code::Int, 16},
    {LANEWAY_INT8, NPY_INT8, Code::Int, 8},
    {LANEWAY_UINT8, NPY_UINT8, Code::UInt, 8},
    {LANEWAY_UINT16, NPY_UINT16, Code::UInt, 16},
    {LANEWAY_UINT32, NPY_UINT32, Code::UInt, 32},
    {LANEWAY_UINT64, NPY_UINT64, Code::UInt, 64},
    {LANEWAY_UINT64, NPY_ULONGLONG, Code::UInt, 64},
    {LANEWAY_BOOL, NPY_BOOL, Code::Bool, 8},
    // NumPy has these only through ml_dtypes, under the same names and numbers that are assigned on import.
    {LANEWAY_BFLOAT16, NPY_NOTYPE, Code::Bfloat, 16},
    {LANEWAY_FLOAT8_E4M3FN, NPY_NOTYPE, Code::Float8_E4M3FN, 8},
    {LANEWAY_FLOAT8_E4M3FNUZ, NPY_NOTYPE, Code::Float8_E4M3FNUZ, 8},
    {LANEWAY_FLOAT8_E5M2, NPY_NOTYPE, Code::Float8_E5M2, 8},
    {LANEWAY_FLOAT8_E5M2FNUZ, NPY_NOTYPE, Code::Float8_E5M2FNUZ, 8},
    {LANEWAY_FLOAT8_E8M0FNU, NPY_NOTYPE, Code::Float8_E8M0FNU, 8},
    // DLPack packs these, and here each takes a byte.
    {LANEWAY_INT4, NPY_NOTYPE, Code::Int, 0},
    {LANEWAY_UINT4, NPY_NOTYPE, Code::UInt, 0},
    {LANEWAY_INT2, NPY_NOTYPE, Code::Int, 0},
    {LANEWAY_UINT2, NPY_NOTYPE, Code::UInt, 0},
}};

template <typename Matches>
const ElementType* find_type(const Matches& matches) {
  for (const ElementType& type : kTypes) {
    if (matches(type)) return &type;
  }
  return nullptr;
}

const ElementType& type_of(int dtype) {
  const ElementType* found = find_type([&](const ElementType& type) { return type.dtype == dtype; });
  if (found == nullptr) raise(LANEWAY_INVALID_ARGUMENT, std::to_string(dtype) + " is not an element type");
  return *found;
}

const ElementType* type_of(PyArray_Descr* descriptor) {
  if (!PyArray_ISNBO(descriptor->byteorder)) return nullptr;
  if (descriptor->type_num < NPY_USERDEF) {
    return find_type([&](const ElementType& type) { return type.numpy == descriptor->type_num; });
  }
  const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descriptor)));
  return find_type([&](const ElementType& type) {
    return type.numpy == NPY_NOTYPE && std::string_view(name.c_str()) == laneway_dtype_name(type.dtype);
  });
}

nb::object numpy_dtype(int dtype) {
  const ElementType& type = type_of(dtype);
  if (type.numpy != NPY_NOTYPE) return nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type.numpy)));
  const char* name = laneway_dtype_name(type.dtype);
  PyObject* package = PyImport_ImportModule("ml_dtypes");
  if (package == nullptr) {
    PyErr_Clear();
    raise(LANEWAY_UNSUPPORTED,
          std::string("NumPy has no ") + name + "; run `pip install ml_dtypes`, or use a laneway.Tensor");
  }
  return nb::module_::import_("numpy").attr("dtype")(nb::steal(package).attr(name));
}

int dtype_code(nb::handle dtype) {
  const ElementType* type =
      PyArray_DescrCheck(dtype.ptr()) ? type_of(reinterpret_cast<PyArray_Descr*>(dtype.ptr())) : nullptr;
  if (type == nullptr)
    raise(LANEWAY_INVALID_INPUT, std::string("Laneway has no tensors of type ") + nb::str(dtype).c_str());
  return type->dtype;
}

nb::object array_over(const laneway_tensor* tensor, void* data, nb::object owner) {
  auto* descriptor = reinterpret_cast<PyArray_Descr*>(numpy_dtype(laneway_tensor_dtype(tensor)).release().ptr());
  nb::object array =
      nb::steal(PyArray_NewFromDescr(&PyArray_Type, descriptor, static_cast<int>(laneway_tensor_rank(tensor)),
                                     laneway_tensor_shape(tensor), nullptr, data, NPY_ARRAY_CARRAY, nullptr));
  if (!array.is_valid() ||
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

// A present in pages is copied out of them, which may wait for other threads' requests.
void* address_of(const Buffer& buffer) {
  void* address = nullptr;
  call([&] {
    address = laneway_tensor_data(buffer.tensor.get());
    return address == nullptr && laneway_tensor_bytes(buffer.tensor.get()) > 0 ? LANEWAY_OUT_OF_MEMORY : LANEWAY_OK;
  });
  return address;
}

std::vector<int64_t> shape_of(const Buffer& buffer) {
  const int64_t* sizes = laneway_tensor_shape(buffer.tensor.get());
  return {sizes, sizes + laneway_tensor_rank(buffer.tensor.get())};
}

nb::ndarray<nb::array_api> as_dlpack(nb::pointer_and_handle<Buffer> self) {
  const int gpu = self.p->gpu;
  const laneway_tensor* tensor = self.p->tensor.get();
  const ElementType& type = type_of(laneway_tensor_dtype(tensor));
  if (type.bits == 0) throw nb::buffer_error("DLPack packs elements of under 8 bits; call numpy() instead");
  const std::vector<int64_t> shape = shape_of(*self.p);
  const std::vector<size_t> sizes(shape.begin(), shape.end());
  return {address_of(*self.p),
          sizes.size(),
          sizes.data(),
          self.h,
          nullptr,
          type.as_dlpack(),
          gpu == kHost ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(gpu, 0)};
}

// Makes a consumer's stream follow the buffer's earlier users.
void lend_to(Buffer& buffer, uintptr_t stream, const nb::object& keeper) {
  Prerequisites users{.stream = stream};
  buffer.add_users_to(users);
  users.order_before({buffer.gpu, stream});
  buffer.readers.try_emplace(stream, keeper);
}

// They have one type and shape.
void copy_into(Buffer& to, const Buffer& from) {
  Prerequisites users;
  to.add_users_to(users);
  from.add_users_to(users);
  users.wait();  // the copy itself would wait where no signal gets through
  to.writer = nullptr;
  const size_t bytes = laneway_tensor_bytes(to.tensor.get());
  if (bytes == 0) return;
  if (to.gpu == kHost && from.gpu == kHost) {
    without_gil([target = address_of(to), source = address_of(from), bytes] { std::memmove(target, source, bytes); });
    return;
  }
  const PrivateStream stream(to.gpu == kHost ? from.gpu : to.gpu);
  call([&] { return laneway_stream_copy(stream.gpu, stream.handle(), to.tensor.get(), from.tensor.get()); });
  const Ticket end = mark(stream);
  call([&] { return laneway_ticket_wait(end.get()); });
}

}  // namespace

// A consumer lets go when its kernels are queued, not when they have run.
Buffer::~Buffer() {
  if (readers.empty()) return;
  const auto memory = std::make_shared<std::pair<nb::object, TensorHandle>>(std::move(owner), std::move(tensor));
  for (auto& [stream, keeper] : readers)
    hold_behind({gpu, stream},
                std::make_shared<std::pair<std::shared_ptr<void>, nb::object>>(memory, std::move(keeper)));
}

void Buffer::add_users_to(Prerequisites& work) const {
  if (writer) work.add(writer->end());
  for (const auto& [stream, keeper] : readers) work.try_add({gpu, stream});
}

laneway_dtype dtype_from(nb::dlpack::dtype given, const std::string& what) {
  const ElementType* type = find_type([&](const ElementType& known) { return known.as_dlpack() == given; });
  if (type != nullptr) return type->dtype;
  raise(LANEWAY_INVALID_INPUT, what + ": Laneway has no tensors of DLPack's type code " + std::to_string(given.code) +
                                   " with " + std::to_string(given.bits) + " bits");
}

TensorHandle wrap(void* data, laneway_dtype dtype, const int64_t* shape, size_t rank) {
  laneway_tensor* tensor = nullptr;
  check(laneway_tensor_wrap(data, dtype, shape, rank, &tensor));
  return TensorHandle(tensor);
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }

TensorHandle borrow_array(nb::handle object, bool must_be_writable) {
  if (!is_array(object)) return nullptr;
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const ElementType* type = type_of(PyArray_DESCR(array));
  if (type == nullptr || !PyArray_CHKFLAGS(array, must_be_writable ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO))
    return nullptr;
  return wrap(PyArray_DATA(array), type->dtype, PyArray_DIMS(array), PyArray_NDIM(array));
}

nb::object into_array(TensorHandle tensor) {
  auto handle = std::make_unique<TensorHandle>(std::move(tensor));
  nb::capsule owner(handle.get(), [](void* owned) noexcept { delete static_cast<TensorHandle*>(owned); });
  const TensorHandle& owned = *handle.release();
  return array_over(owned.get(), laneway_tensor_data(owned.get()), std::move(owner));
}

void bind_buffers(nb::module_& module) {
  if (_import_array() < 0) throw nb::python_error();
  module.def("dtype_code", dtype_code);
  module.def("dtype_name", [](int dtype) { return laneway_dtype_name(static_cast<laneway_dtype>(dtype)); });
  module.def("numpy_dtype", numpy_dtype);

  nb::class_<Buffer>(module, "Buffer")
      .def_static(
          "wrap",
          [](uintptr_t address, int dtype, const std::vector<int64_t>& shape, nb::object owner) {
            return Buffer{std::move(owner),
                          wrap(reinterpret_cast<void*>(address), type_of(dtype).dtype, shape.data(), shape.size())};
          },
          nb::arg("address"), nb::arg("dtype"), nb::arg("shape"), nb::arg("owner").none())
      .def_static(
          "from_dlpack",
          [](nb::handle source, const std::string& what, bool is_written) {
            Prerequisites producers;
            Buffer buffer = borrow_tensor(source, is_written, what, producers);
            producers.wait();
            return buffer;
          },
          nb::arg("source").none(), nb::arg("what"), nb::arg("writable"))
      .def_prop_rw(
          "gpu", [](const Buffer& self) { return self.gpu == kHost ? std::nullopt : std::optional(self.gpu); },
          [](Buffer& self, std::optional<int> gpu) { self.gpu = gpu.value_or(kHost); },
          nb::for_setter(nb::arg("gpu").none()))
      .def_prop_ro("address", [](const Buffer& self) { return reinterpret_cast<uintptr_t>(address_of(self)); })
      .def_prop_ro("dtype",
                   [](const Buffer& self) { return static_cast<int>(laneway_tensor_dtype(self.tensor.get())); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("nbytes", [](const Buffer& self) { return laneway_tensor_bytes(self.tensor.get()); })
      .def("as_array",
           [](nb::pointer_and_handle<Buffer> self) {
             return array_over(self.p->tensor.get(), address_of(*self.p), nb::borrow(self.h));
           })
      .def("as_dlpack", as_dlpack)
      .def("lend_to", lend_to, nb::arg("stream"), nb::arg("keeper").none())
      .def("copy_from", copy_into)
      .def("wait", [](const Buffer& self) {
        if (const std::shared_ptr<Enqueued> writer = self.writer) writer->wait();
      });
}

}  // namespace lw::python
