#include "cli/npy.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/file_copy.h"
#include "cli/npy_header.h"
#include "cli/npy_strings.h"

namespace lw::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

std::string_view take(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) fail(ErrorKind::InvalidInput, "it is cut short, inside its header");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

void check_magic(std::string_view bytes) {
  if (bytes.empty()) fail(ErrorKind::InvalidInput, "it is empty");
  if (kMagic.starts_with(bytes.substr(0, kMagic.size()))) return;
  if (bytes.starts_with("PK")) {
    fail(ErrorKind::InvalidInput, "it is a zip archive, such as .npz; save each array by itself with numpy.save");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    fail(ErrorKind::InvalidInput, "it is a Git LFS pointer; fetch the file with `git lfs pull`");
  }
  fail(ErrorKind::InvalidInput, "it is not a .npy file; write it with numpy.save");
}

NpyHeader take_header(std::string_view& bytes) {
  check_magic(bytes);
  take(bytes, kMagic.size());
  const int version = static_cast<unsigned char>(take(bytes, 2)[0]);
  if (version < 1 || version > 3) fail(ErrorKind::InvalidInput, "it has .npy format {}; expected 1, 2 or 3", version);
  const std::string_view length_bytes = take(bytes, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return parse_npy_header(take(bytes, length));
}

void copy_from_fortran_order(std::string_view source, const Shape& shape, size_t width, std::span<char> target) {
  std::vector<size_t> strides(shape.size(), width);  // of the source, whose first axis moves fastest
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];

  Shape index(shape.size());
  size_t from = 0;
  for (size_t to = 0; to < target.size(); to += width) {
    std::memcpy(&target[to], &source[from], width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

Tensor widen_to_float32(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return Tensor::copy_of(DType::Float32, tensor.shape, std::vector<float>(values.begin(), values.end()));
}

}  // namespace

Tensor decode_npy(std::string_view bytes) {
  const NpyHeader header = take_header(bytes);
  const Tensor declared{header.dtype, header.shape, nullptr, nullptr};
  const size_t width = header.units * header.unit_bytes;
  size_t expected = 0;
  if (__builtin_mul_overflow(declared.count(), width, &expected)) expected = SIZE_MAX;
  if (bytes.size() != expected) {
    fail(ErrorKind::InvalidInput, "it {}: {} takes {} bytes, and {} follow the header",
         bytes.size() < expected ? "is cut short" : "holds more than one array", format_type(declared), expected,
         bytes.size());
  }

  const bool has_strings = header.dtype == DType::String;
  Tensor tensor =
      has_strings ? Tensor::allocate(DType::UInt8, {std::ssize(bytes)}) : Tensor::allocate(header.dtype, header.shape);
  const std::span<char> data(static_cast<char*>(tensor.data), bytes.size());
  if (header.fortran_order) {
    copy_from_fortran_order(bytes, header.shape, width, data);
  } else {
    std::ranges::copy(bytes, data.begin());
  }
  if (header.big_endian) {
    for (size_t start = 0; start < data.size(); start += header.unit_bytes)
      std::ranges::reverse(data.subspan(start, header.unit_bytes));
  }
  if (has_strings) return decode_npy_strings(header, {data.data(), data.size()});
  if (header.dtype == DType::Bool) {
    // A view of other bytes as booleans is saved as it is, and NumPy reads all but zero as true.
    for (char& value : data) value = value != 0 ? 1 : 0;
  }
  return tensor;
}

Tensor read_npy(const std::filesystem::path& path) {
  const FileCopy file = copy_of_file(path);
  try {
    return decode_npy(file.contents());
  } catch (const Error& error) {
    fail(error.kind(), "cannot read {}: {}", printable(path.string()), error.what());
  }
}

void write_npy(std::ostream& stream, const Tensor& tensor) {
  if (tensor.dtype == DType::BFloat16) return write_npy(stream, widen_to_float32(tensor));
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreambleBytes = kMagic.size() + 4;
  NpyHeader layout{.dtype = tensor.dtype, .shape = tensor.shape, .unit_bytes = size_of(tensor.dtype)};
  const bool has_strings = tensor.dtype == DType::String;
  const std::string strings = has_strings ? encode_npy_strings(tensor, layout) : "";
  std::string header = format_npy_header(layout);
  header.append(kAlignment - 1 - (kPreambleBytes + header.size()) % kAlignment, ' ').push_back('\n');
  stream << kMagic << '\1' << '\0' << static_cast<char>(header.size() % 256) << static_cast<char>(header.size() / 256)
         << header;
  stream << (has_strings ? strings : std::string_view(static_cast<const char*>(tensor.data), tensor.bytes()));
}

}  // namespace lw::cli
