#include "onnx/read/storage.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/paths.h"
#include "onnx/read/foreign.h"
#include "onnx/read/wire.h"

namespace lw::onnx {

static_assert(std::endian::native == std::endian::little, "tensors are used in place, and ONNX's are little-endian");

struct Storage::Encoded {
  std::string_view name;
  int64_t type = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;  // also the bits of 16-bit floats
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

namespace {

namespace fs = std::filesystem;

enum TensorField : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUInt64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};
enum EntryField : uint8_t { kKey = 1, kValue = 2 };

template <typename T>
Tensor from_elements(const Tensor& layout, const std::vector<T>& elements) {
  if (static_cast<int64_t>(elements.size()) != layout.count()) {
    fail(ErrorKind::InvalidModel, "{} needs {} elements, but the file holds {}", format_type(layout), layout.count(),
         elements.size());
  }
  Tensor tensor = Tensor::allocate(layout.dtype, layout.shape);
  const size_t width = size_of(layout.dtype);
  for (size_t i = 0; i < elements.size(); ++i) {
    std::memcpy(static_cast<std::byte*>(tensor.data) + i * width, &elements[i], width);
  }
  return tensor;
}

// Kernels count on a bool being 0 or 1.
Tensor with_canonical_bools(const Tensor& tensor) {
  const std::span bytes(static_cast<const uint8_t*>(tensor.data), tensor.bytes());
  if (std::all_of(bytes.begin(), bytes.end(), [](uint8_t byte) { return byte <= 1; })) return tensor;
  Tensor copy = Tensor::allocate(DType::Bool, tensor.shape);
  std::transform(bytes.begin(), bytes.end(), static_cast<uint8_t*>(copy.data), [](uint8_t byte) { return byte != 0; });
  return copy;
}

uint64_t parse_count(std::string_view key, std::string_view digits) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), value);
  if (error != std::errc() || end != std::to_address(digits.end())) {
    fail(ErrorKind::InvalidModel, "the {} of its external data, {}, is not a number of bytes", key, quote(digits));
  }
  return value;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

}  // namespace

StoredTensor Storage::decode_tensor(std::string_view message) {
  Encoded encoded;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kDims: fields.append_to(encoded.shape); break;
      case kDataType: encoded.type = fields.integer(); break;
      case kFloatData: fields.append_to(encoded.floats); break;
      case kDoubleData: fields.append_to(encoded.doubles); break;
      case kInt32Data:
      case kInt64Data:
      case kUInt64Data: fields.append_to(encoded.integers); break;
      case kName: encoded.name = fields.bytes(); break;
      case kRawData: encoded.raw = fields.bytes(); break;
      case kDataLocation: encoded.is_external = fields.integer() == 1; break;
      case kExternalData: {
        const std::string_view entry = fields.bytes();
        encoded.external[find_field(entry, kKey).value_or("")] = find_field(entry, kValue).value_or("");
        break;
      }
      default: break;
    }
  }
  try {
    const std::optional<DType> dtype = dtype_from_code(encoded.type);
    if (!dtype) {
      // ONNX Runtime may go on to read this file.
      if (encoded.is_external) external_bytes(encoded, std::nullopt);
      return {encoded.name, std::nullopt, name_of_foreign_type(encoded.type), message};
    }
    const Tensor tensor = make_tensor(encoded, *dtype);
    return {encoded.name, *dtype == DType::Bool ? with_canonical_bools(tensor) : tensor, "", message};
  } catch (const Error& error) {
    const ErrorKind kind = error.kind() == ErrorKind::InvalidArgument ? ErrorKind::InvalidModel : error.kind();
    fail(kind, "tensor {}: {}", quote(encoded.name), error.what());
  }
}

Tensor Storage::make_tensor(const Encoded& encoded, DType dtype) {
  if (encoded.shape.size() > kMaxRank) {
    fail(ErrorKind::InvalidModel, "its rank is {}, and the limit is {}", encoded.shape.size(), kMaxRank);
  }
  Tensor tensor{dtype, encoded.shape, nullptr, nullptr};
  const size_t expected = tensor.bytes();
  FileBytes stored;
  if (encoded.is_external) {
    stored = external_bytes(encoded, expected);
  } else if (encoded.raw) {
    stored = {std::as_bytes(std::span(*encoded.raw)), model_owner_};
  } else if (dtype == DType::Float32) {
    return from_elements(tensor, encoded.floats);
  } else if (dtype == DType::Float64) {
    return from_elements(tensor, encoded.doubles);
  } else {
    return from_elements(tensor, encoded.integers);
  }
  if (stored.bytes.size() != expected) {
    fail(ErrorKind::InvalidModel, "{} needs {} bytes, but the file holds {}", format_type(tensor), expected,
         stored.bytes.size());
  }
  if (expected == 0) return Tensor::allocate(dtype, encoded.shape);
  tensor.data = const_cast<std::byte*>(stored.bytes.data());
  tensor.owner = stored.owner;
  return tensor;
}

FileBytes Storage::external_bytes(const Encoded& encoded, std::optional<size_t> expected) {
  const auto entry = [&](std::string_view key) {
    const auto found = encoded.external.find(key);
    return found == encoded.external.end() ? std::string_view() : found->second;
  };
  const std::string_view location = entry("location");
  if (!by_location_.contains(location)) {
    files_.push_back(map_file(resolve(location)));
    by_location_[location] = files_.size() - 1;
  }
  const FileBytes& file = files_[by_location_[location]];

  const uint64_t offset = entry("offset").empty() ? 0 : parse_count("offset", entry("offset"));
  const uint64_t length = entry("length").empty() ? expected.value_or(0) : parse_count("length", entry("length"));
  const std::string_view contents(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  if (is_lfs_pointer(contents)) fail(ErrorKind::InvalidModel, "its data file {} is {}", quote(location), kLfsAdvice);
  if (offset > contents.size() || length > contents.size() - offset) {
    fail(ErrorKind::InvalidModel, "its data file {} is truncated: it has {} bytes, and {} are needed at offset {}",
         quote(location), contents.size(), length, offset);
  }
  return {file.bytes.subspan(offset, length), file.owner};
}

fs::path Storage::resolve(std::string_view location) const {
  if (model_path_.empty()) {
    fail(ErrorKind::InvalidModel, "its data is in the file {}, so the model must be loaded by its path",
         quote(location));
  }
  if (location.empty() || location.find('\0') != std::string_view::npos) {
    fail(ErrorKind::InvalidModel, "the location of its external data, {}, is not a file name", quote(location));
  }
  const fs::path relative = path_of(location).lexically_normal();
  if (!relative.has_root_path() && *relative.begin() != "..") {
    std::error_code error;
    const fs::path folder = real_path(fs::absolute(model_path_, error).parent_path(), error);
    // In the Hugging Face cache, the model and its data are both links into one folder of blobs.
    const fs::path target_folder = real_path(model_path_, error).parent_path();
    fs::path file = real_path(folder / relative, error);
    if (error) {
      fail(ErrorKind::File, "cannot read its data file {}, which belongs beside the model: {}", quote(location),
           error.message());
    }
    if (is_inside(file, folder) || is_inside(file, target_folder)) return file;
  }
  fail(ErrorKind::InvalidModel, "its data file {} is outside the model's folder", quote(location));
}

}  // namespace lw::onnx
