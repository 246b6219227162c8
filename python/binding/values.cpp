#include "values.h"

#include <nanobind/stl/vector.h>

#include <span>

namespace lw::python {
namespace {

TensorHandle item_of(const laneway_tensor* container, size_t index) {
  laneway_tensor* item = nullptr;
  check(laneway_tensor_item(container, index, &item));
  return TensorHandle(item);
}

// Bytes that are not UTF-8 become surrogates, which turn back into them on the way in.
nb::list list_strings(const laneway_tensor* tensor) {
  nb::list strings;
  for (const auto& [data, size] : std::span(static_cast<const laneway_string*>(laneway_tensor_data(tensor)),
                                            laneway_tensor_bytes(tensor) / sizeof(laneway_string))) {
    const nb::object string = nb::steal(PyUnicode_DecodeUTF8(data, static_cast<Py_ssize_t>(size), "surrogateescape"));
    if (!string.is_valid()) throw nb::python_error();
    strings.append(string);
  }
  return strings;
}

nb::object list_elements(TensorHandle vector) {
  if (laneway_tensor_dtype(vector.get()) == LANEWAY_STRING) return list_strings(vector.get());
  return into_array(std::move(vector)).attr("tolist")();
}

nb::object array_of_strings(const laneway_tensor* tensor) {
  const int64_t* shape = laneway_tensor_shape(tensor);
  const nb::object flat = nb::module_::import_("numpy").attr("array")(list_strings(tensor), "object");
  return flat.attr("reshape")(std::vector(shape, shape + laneway_tensor_rank(tensor)));
}

Buffer create_strings(const std::vector<nb::bytes>& strings, const std::vector<int64_t>& shape) {
  std::vector<laneway_string> views;
  views.reserve(strings.size());
  for (const nb::bytes& string : strings) views.push_back({string.c_str(), string.size()});
  laneway_tensor* tensor = nullptr;
  check(laneway_tensor_create_strings(views.data(), shape.data(), shape.size(), &tensor));
  return {nb::none(), TensorHandle(tensor)};
}

// Each item is a plain array or a Buffer.
Buffer create_container(int kind, const nb::tuple& items) {
  std::vector<TensorHandle> borrowed;
  std::vector<const laneway_tensor*> handles;
  int gpu = kHost;
  for (const nb::handle item : items) {
    const TensorHandle& array = borrowed.emplace_back(borrow_array(item, false));
    handles.push_back(array ? array.get() : nb::cast<Buffer&>(item).tensor.get());
    if (!array) gpu = std::max(gpu, nb::cast<Buffer&>(item).gpu);
  }
  laneway_tensor* tensor = nullptr;
  check(laneway_tensor_create_container(static_cast<laneway_dtype>(kind), handles.data(), handles.size(), &tensor));
  return {items, TensorHandle(tensor), gpu};
}

}  // namespace

nb::object into_object(TensorHandle tensor) {  // NOLINT(misc-no-recursion)
  switch (laneway_tensor_dtype(tensor.get())) {
    case LANEWAY_STRING: return array_of_strings(tensor.get());
    case LANEWAY_OPTIONAL: return nb::none();
    case LANEWAY_SEQUENCE: {
      nb::list items;
      for (int64_t i = 0; i < *laneway_tensor_shape(tensor.get()); ++i)
        items.append(into_object(item_of(tensor.get(), i)));
      return items;
    }
    case LANEWAY_MAP: {
      const nb::object keys = list_elements(item_of(tensor.get(), 0));
      const nb::object values = list_elements(item_of(tensor.get(), 1));
      nb::dict entries;
      for (size_t i = 0, count = nb::len(keys); i < count; ++i) entries[nb::object(keys[i])] = nb::object(values[i]);
      return entries;
    }
    default: return into_array(std::move(tensor));
  }
}

void bind_values(nb::module_& module) {
  module.def("create_strings", create_strings);
  module.def("create_container", create_container);
}

}  // namespace lw::python
