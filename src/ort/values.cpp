#include "ort/values.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/values.h"
#include "onnx/region_model.h"
#include "ort/session.h"

namespace lw::ort {
namespace {

// ORT took these up in another order than ONNX did. Its other numbers are ONNX's.
constexpr std::array<std::pair<DType, int>, 3> kRenumbered{
    {{DType::UInt2, 24}, {DType::Int2, 25}, {DType::Float8E8M0FNU, 26}}};

int ort_element_type(DType dtype) {
  const auto* found = std::ranges::find(kRenumbered, dtype, &std::pair<DType, int>::first);
  return found == kRenumbered.end() ? static_cast<int>(dtype) : found->second;
}

// ORT packs narrower elements, the first into the low bits.
size_t bits_of(DType dtype) {
  if (dtype == DType::Int2 || dtype == DType::UInt2) return 2;
  return dtype == DType::Int4 || dtype == DType::UInt4 ? 4 : 8 * size_of(dtype);
}

template <typename Result, typename Value>
Result ask(const Library& library, OrtStatus* (*get)(Value*, Result*), std::type_identity_t<Value>* value) {
  Result result{};
  library.check(get(value, &result));
  return result;
}

OrtAllocator* host_allocator(const Library& library) {
  OrtAllocator* allocator = nullptr;
  library.check(library.api().GetAllocatorWithDefaultOptions(&allocator));
  return allocator;
}

Owned<OrtValue> allocate_like(const Library& library, const Tensor& tensor) {
  const auto allocate = [&](int type) {
    return library.create(library.api().CreateTensorAsOrtValue, library.api().ReleaseValue, host_allocator(library),
                          tensor.shape.data(), tensor.shape.size(), static_cast<ONNXTensorElementDataType>(type));
  };
  // Against its header, ORT 1.30 takes ONNX's numbers here, yet reports its own.
  Owned<OrtValue> value = allocate(static_cast<int>(tensor.dtype));
  if (library.layout_of(value.get()).first == ort_element_type(tensor.dtype)) return value;
  return allocate(ort_element_type(tensor.dtype));
}

Owned<OrtValue> write_tensor(const Library& library, const Tensor& tensor) {
  const Api& api = library.api();
  Owned<OrtValue> value = allocate_like(library, tensor);
  if (tensor.dtype == DType::String) {
    // The older functions end a string at its first null byte.
    library.require(15, "an input of strings", ErrorKind::Unsupported);
    size_t index = 0;
    for (const std::string_view string : strings_of(tensor)) {
      char* letters = nullptr;
      library.check(api.GetResizedStringTensorElementBuffer(value.get(), index++, string.size(), &letters));
      std::ranges::copy(string, letters);
    }
    return value;
  }
  const size_t bits = bits_of(tensor.dtype);
  const std::span elements(static_cast<const uint8_t*>(tensor.data), tensor.bytes());
  auto* packed = static_cast<uint8_t*>(ask(library, api.GetTensorMutableData, value.get()));
  std::fill_n(packed, (elements.size() * bits + 7) / 8, 0);
  for (size_t i = 0; i < elements.size(); ++i)
    packed[i * bits / 8] |= (elements[i] & ((1U << bits) - 1)) << (i * bits % 8);
  return value;
}

// The C API cannot make one, so a model does.
Owned<OrtValue> empty_sequence(const Library& library, DType element) {
  if (is_container(element))
    fail(ErrorKind::Unsupported, "ONNX Runtime takes no empty sequence of {}s", name_of(element));
  static std::mutex mutex;  // guards `sessions`, which stay as their libraries do
  static auto* const sessions = new std::map<std::pair<const Library*, DType>, std::unique_ptr<Session>>;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Session>& session = (*sessions)[{&library, element}];
  if (!session) {
    const onnx::RegionModel model = onnx::encode_empty_sequence(element);
    session = open_session(library, {"an empty sequence", {}, std::as_bytes(std::span(model.bytes)), model.signature},
                           [&] { return library.session_options(); });
  }
  std::vector<Owned<OrtValue>> outputs = session->empty_outputs();
  session->run(std::span<OrtValue* const>(), outputs);
  return std::move(outputs.front());
}

Tensor read_strings(const Library& library, const OrtValue* value, Shape shape) {
  std::string letters(ask(library, library.api().GetStringTensorDataLength, value), '\0');
  std::vector<size_t> starts(element_count(shape));
  library.check(
      library.api().GetStringTensorContent(value, letters.data(), letters.size(), starts.data(), starts.size()));
  starts.push_back(letters.size());
  std::vector<std::string_view> strings;
  strings.reserve(starts.size());
  for (size_t i = 0; i + 1 < starts.size(); ++i) strings.emplace_back(&letters[starts[i]], starts[i + 1] - starts[i]);
  return make_strings(std::move(shape), strings);
}

Tensor read_tensor(const Library& library, OrtValue* value) {
  auto [code, shape] = library.layout_of(value);
  const std::optional<DType> dtype = any_dtype_from_code(onnx_element_type(code));
  if (!dtype)
    fail(ErrorKind::Unsupported, "an output has ONNX's element type {}, which Laneway lacks", onnx_element_type(code));
  if (*dtype == DType::String) return read_strings(library, value, std::move(shape));
  Tensor tensor = Tensor::allocate(*dtype, std::move(shape));
  const std::span bytes(static_cast<uint8_t*>(tensor.data), tensor.bytes());
  const auto* packed = static_cast<const uint8_t*>(ask(library, library.api().GetTensorMutableData, value));
  if (const size_t bits = bits_of(*dtype); bits < 8) {
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = (packed[i * bits / 8] >> (i * bits % 8)) & ((1U << bits) - 1);
  } else {
    std::copy_n(packed, bytes.size(), bytes.begin());
  }
  return tensor;
}

}  // namespace

int onnx_element_type(int ort_type) {
  const auto* found = std::ranges::find(kRenumbered, ort_type, &std::pair<DType, int>::second);
  return found == kRenumbered.end() ? ort_type : static_cast<int>(found->first);
}

// NOLINTNEXTLINE(misc-no-recursion)
Owned<OrtValue> to_ort(const Library& library, const Tensor& tensor, const TensorInfo& declared) {
  const Api& api = library.api();
  if (is_plain(tensor.dtype)) return library.wrap(tensor);
  if (!is_container(tensor.dtype)) return write_tensor(library, tensor);
  if (tensor.dtype == DType::Optional) return {nullptr, api.ReleaseValue};
  const TensorInfo& element = *when_present(declared).element;
  if (items_of(tensor).empty()) return empty_sequence(library, element.dtype);
  std::vector<Owned<OrtValue>> items;
  std::vector<const OrtValue*> pointers;
  for (const Tensor& item : items_of(tensor)) {
    pointers.push_back(items.emplace_back(to_ort(library, item, element)).get());
    if (pointers.back() == nullptr) fail(ErrorKind::Unsupported, "ONNX Runtime takes no sequence of optionals");
  }
  return library.create(api.CreateValue, api.ReleaseValue, pointers.data(), pointers.size(),
                        tensor.dtype == DType::Map ? ONNX_TYPE_MAP : ONNX_TYPE_SEQUENCE);
}

Tensor copy_from_ort(const Library& library, OrtValue* value) {  // NOLINT(misc-no-recursion)
  const Api& api = library.api();
  library.require(10, "an output that is no plain tensor", ErrorKind::Unsupported);
  if (value == nullptr || ask(library, api.HasValue, value) == 0) return absent_value();
  const int kind = ask(library, api.GetValueType, value);
  if (kind == ONNX_TYPE_TENSOR) return read_tensor(library, value);
  std::vector<Tensor> items(ask(library, api.GetValueCount, value));
  OrtAllocator* const allocator = host_allocator(library);
  for (int i = 0; i < std::ssize(items); ++i)
    items[i] = copy_from_ort(library, library.create(api.GetValue, api.ReleaseValue, value, i, allocator).get());
  return make_container(kind == ONNX_TYPE_MAP ? DType::Map : DType::Sequence, std::move(items));
}

}  // namespace lw::ort
