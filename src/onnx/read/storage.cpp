#include "onnx/read/storage.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/digest.h"
#include "base/evictable.h"
#include "base/paths.h"
#include "onnx/narrow_value.h"
#include "onnx/read/foreign.h"
#include "onnx/read/wire.h"

namespace lw::onnx {

static_assert(std::endian::native == std::endian::little, "tensors are used in place, and ONNX's are little-endian");

struct Storage::Encoded {
  explicit Encoded(std::string_view message);

  std::string_view entry(std::string_view key) const {
    const auto found = external.find(key);
    return found == external.end() ? std::string_view() : found->second;
  }

  std::string_view name;
  int64_t type = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::vector<std::string_view> float_fields;  // encoded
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

// Below this, the pages that could be given back are not worth the bookkeeping.
constexpr size_t kLeastEvictableBytes = size_t{64} << 10U;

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

// Elements of under 8 bits are packed.
size_t stored_size(int64_t type, const Shape& shape) {
  enum Type : uint8_t { kComplex64 = 14, kComplex128 = 15, kUInt4 = 21, kInt4, kFloat4, kUInt2 = 25, kInt2 };
  const auto count = static_cast<size_t>(element_count(shape));
  if (const std::optional<DType> dtype = dtype_from_code(type)) return count * size_of(*dtype);
  if (type == kComplex64 || type == kComplex128) return count * (type == kComplex64 ? 8 : 16);
  if (type == kUInt4 || type == kInt4 || type == kFloat4) return (count + 1) / 2;
  return type == kUInt2 || type == kInt2 ? (count + 3) / 4 : count;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

}  // namespace

Storage::Encoded::Encoded(std::string_view message) {
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kDims: fields.append_to(shape); break;
      case kDataType: type = fields.integer(); break;
      case kFloatData: float_fields.push_back(fields.encoded()); break;
      case kDoubleData: fields.append_to(doubles); break;
      case kInt32Data:
      case kInt64Data:
      case kUInt64Data: fields.append_to(integers); break;
      case kName: name = fields.bytes(); break;
      case kRawData: raw = fields.bytes(); break;
      case kDataLocation: is_external = fields.integer() == 1; break;
      case kExternalData: {
        const std::string_view pair = fields.bytes();
        external[find_field(pair, kKey).value_or("")] = find_field(pair, kValue).value_or("");
        break;
      }
      default: break;
    }
  }
}

StoredTensor Storage::decode_tensor(std::string_view message) {
  const Encoded encoded(message);
  try {
    if (encoded.is_external) copy_data_file(encoded.entry("location"));
    const std::optional<DType> dtype = dtype_from_code(encoded.type);
    if (const std::optional<DType> narrow = any_dtype_from_code(encoded.type); narrow && is_narrow(*narrow)) {
      Encoded as_bytes = encoded;
      as_bytes.shape = {static_cast<int64_t>(stored_size(encoded.type, encoded.shape))};
      as_bytes.type = static_cast<int64_t>(DType::UInt8);
      const Tensor codes = make_tensor(as_bytes, DType::UInt8);
      if (encoded.is_external) external_.push_back({external_bytes(encoded), codes});
      return {encoded.name, std::nullopt, name_of_foreign_type(encoded.type), message,
              StoredTensor::Packed{*narrow, encoded.shape, codes}};
    }
    if (!dtype) {
      // ONNX Runtime may go on to read them.
      if (encoded.is_external) external_.push_back({external_bytes(encoded)});
      return {encoded.name, std::nullopt, name_of_foreign_type(encoded.type), message};
    }
    const Tensor tensor = make_tensor(encoded, *dtype);
    if (encoded.is_external) external_.push_back({external_bytes(encoded), tensor});
    return {encoded.name, *dtype == DType::Bool ? with_canonical_bools(tensor) : tensor, "", message};
  } catch (const FileChanged&) {
    throw;
  } catch (const Error& error) {
    const ErrorKind kind = error.kind() == ErrorKind::InvalidArgument ? ErrorKind::InvalidModel : error.kind();
    fail(kind, "tensor {}: {}", quote(encoded.name), error.what());
  }
}

Tensor Storage::make_tensor(const Encoded& encoded, DType dtype) const {
  Tensor tensor{dtype, encoded.shape, nullptr, nullptr};
  const size_t expected = tensor.bytes();
  std::span<const std::byte> stored;
  if (encoded.is_external) {
    stored = external_bytes(encoded);
  } else if (encoded.raw) {
    stored = std::as_bytes(std::span(*encoded.raw));
  } else if (dtype == DType::Float32 && encoded.float_fields.size() == 1 && expected >= kLeastEvictableBytes &&
             encoded.float_fields[0].size() > expected) {
    const std::string_view packed = *find_field(encoded.float_fields[0], kFloatData);
    stored = std::as_bytes(std::span(packed));
  } else if (dtype == DType::Float32) {
    std::vector<float> floats;
    for (const std::string_view field : encoded.float_fields) {
      for (Fields fields(field); fields.next();) fields.append_to(floats);
    }
    return from_elements(tensor, floats);
  } else if (dtype == DType::Float64) {
    return from_elements(tensor, encoded.doubles);
  } else {
    return from_elements(tensor, encoded.integers);
  }
  if (stored.size() != expected) {
    fail(ErrorKind::InvalidModel, "{} needs {} bytes, but the file holds {}", format_type(tensor), expected,
         stored.size());
  }
  if (expected == 0) return Tensor::allocate(dtype, encoded.shape);
  tensor.data = const_cast<std::byte*>(stored.data());
  tensor.owner = (encoded.is_external ? data_file(encoded) : model_).owner;
  return expected < kLeastEvictableBytes ? tensor : Evictable::wrap(tensor);
}

void Storage::copy_data_file(std::string_view location) {
  if (by_location_.contains(location)) return;
  const fs::path path = resolve(location);
  const auto index = static_cast<size_t>(std::ranges::find(files_, path, &DataFile::path) - files_.begin());
  if (index == files_.size()) files_.push_back({path, copy_of_file(path)});
  by_location_[location] = index;
}

const FileCopy& Storage::data_file(const Encoded& encoded) const {
  return files_[by_location_.at(encoded.entry("location"))].copy;
}

void Storage::pin_overlapping_tensors() {
  std::ranges::sort(external_, {}, [](const External& entry) { return entry.bytes.data(); });
  const std::byte* reached = nullptr;
  for (size_t i = 0; i < external_.size(); ++i) {
    auto& [bytes, tensor] = external_[i];
    const std::byte* const end = bytes.data() + bytes.size();
    const bool overlaps = bytes.data() < reached || (i + 1 < external_.size() && external_[i + 1].bytes.data() < end);
    if (overlaps) tensor = resident(tensor);
    reached = std::max(reached, end);
  }
}

void Storage::check_unchanged() const {
  if (files_.empty()) return;
  const auto check = [](const fs::path& path, const FileCopy& copy) {
    if (FileReader(path).version() != copy.version) throw FileChanged(path);
  };
  if (!model_path_.empty()) check(model_path_, model_);
  for (const auto& [location, index] : by_location_) check(resolve(location), files_[index].copy);
}

std::string Storage::fingerprint() const {
  std::string parts = model_.digest;
  for (const DataFile& file : files_) parts += file.copy.digest;
  return digest(std::as_bytes(std::span(parts)));
}

std::optional<std::span<const std::byte>> Storage::external_bytes(std::string_view message) const {
  const Encoded encoded(message);
  if (!encoded.is_external) return std::nullopt;
  return external_bytes(encoded);
}

std::span<const std::byte> Storage::external_bytes(const Encoded& encoded) const {
  const auto count = [&](std::string_view key) {
    return encoded.entry(key).empty() ? 0 : parse_count(key, encoded.entry(key));
  };
  const std::string_view location = encoded.entry("location");
  const std::string_view contents = data_file(encoded).contents();
  const uint64_t offset = count("offset");
  const uint64_t length = count("length") == 0 ? stored_size(encoded.type, encoded.shape) : count("length");
  if (is_lfs_pointer(contents)) fail(ErrorKind::InvalidModel, "its data file {} is {}", quote(location), kLfsAdvice);
  if (offset > contents.size() || length > contents.size() - offset) {
    fail(ErrorKind::InvalidModel, "its data file {} is truncated: it has {} bytes, and {} are needed at offset {}",
         quote(location), contents.size(), length, offset);
  }
  return data_file(encoded).bytes.subspan(offset, length);
}

fs::path Storage::resolve(std::string_view location) const {
  if (model_path_.empty() && data_folder_.empty()) {
    fail(ErrorKind::InvalidModel,
         "its data is in the file {}, so the model must be loaded by its path, or with the option external_data_folder",
         quote(location));
  }
  if (location.empty() || location.find('\0') != std::string_view::npos) {
    fail(ErrorKind::InvalidModel, "the location of its external data, {}, is not a file name", quote(location));
  }
  const fs::path relative = path_of(location).lexically_normal();
  if (!relative.has_root_path() && *relative.begin() != "..") {
    std::error_code error;
    const bool is_beside = data_folder_.empty();
    const fs::path given = is_beside ? fs::absolute(model_path_, error).parent_path() : data_folder_;
    const fs::path folder = real_path(given, error);
    // In the Hugging Face cache, the model and its data are both links into one folder of blobs.
    const fs::path target_folder = model_path_.empty() ? folder : real_path(model_path_, error).parent_path();
    fs::path file = real_path(given / relative, error);
    if (error) {
      fail(ErrorKind::File, "cannot read its data file {}, which belongs {}: {}", quote(location),
           is_beside ? "beside the model" : "in " + printable(given.string()), error.message());
    }
    if (is_inside(file, folder) || is_inside(file, target_folder)) return file;
  }
  fail(ErrorKind::InvalidModel, "its data file {} is outside the model's folder", quote(location));
}

}  // namespace lw::onnx
