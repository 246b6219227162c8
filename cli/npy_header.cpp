#include "cli/npy_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

namespace lw::cli {
namespace {

struct TypeCode {
  std::string_view code;
  DType dtype;
};

// NumPy saves the bfloat16 of ml_dtypes and JAX as two opaque bytes.
constexpr std::array<TypeCode, 13> kTypeCodes{{{"b1", DType::Bool},
                                               {"i1", DType::Int8},
                                               {"i2", DType::Int16},
                                               {"i4", DType::Int32},
                                               {"i8", DType::Int64},
                                               {"u1", DType::UInt8},
                                               {"u2", DType::UInt16},
                                               {"u4", DType::UInt32},
                                               {"u8", DType::UInt64},
                                               {"f2", DType::Float16},
                                               {"f4", DType::Float32},
                                               {"f8", DType::Float64},
                                               {"V2", DType::BFloat16}}};

[[noreturn]] void reject_contents(std::string_view contents) {
  fail(ErrorKind::InvalidInput,
       "it holds {}; expected an array of strings, or of booleans, integers or floats of up to 64 bits", contents);
}

void parse_type(std::string_view code, NpyHeader& header) {
  if (const auto* const known = std::ranges::find(kTypeCodes, code, &TypeCode::code); known != kTypeCodes.end()) {
    header.dtype = known->dtype;
    header.unit_bytes = size_of(known->dtype);
    return;
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    uint32_t length = 0;
    const char* const end = std::to_address(code.end());
    if (std::from_chars(std::to_address(code.begin() + 1), end, length).ptr == end && length > 0) {
      header.dtype = DType::String;
      header.units = length;
      header.unit_bytes = code[0] == 'U' ? sizeof(char32_t) : 1;
      return;
    }
  }
  if (code.starts_with('O')) reject_contents("pickled Python objects (for strings, save array.astype(str))");
  if (code.starts_with('c')) reject_contents("complex numbers");
  reject_contents(text("elements of type {}", quote(code)));
}

void check_shape(const Shape& shape) {
  constexpr size_t kMostAxes = 64;  // as in NumPy
  if (shape.size() > kMostAxes)
    fail(ErrorKind::InvalidInput, "its rank is {}, and the limit is {}", shape.size(), kMostAxes);
  try {
    element_count(shape);
  } catch (const Error& error) {
    throw Error(ErrorKind::InvalidInput, error.what());
  }
}

// Reads the few Python literals that a header is made of.
class Cursor {
 public:
  explicit Cursor(std::string_view source) : source_(source), rest_(source) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(bool holds) const {
    if (holds) return;
    fail(ErrorKind::InvalidInput, "its header is damaged: {}",
         quote(source_.substr(0, source_.find_last_not_of(" \n") + 1)));
  }

  // Calls `read_item` for each of the items between the brackets. A comma may follow the last.
  template <typename ReadItem>
  void items(std::string_view open, std::string_view close, const ReadItem& read_item) {
    require(take(open));
    while (!take(close)) {
      read_item();
      if (!take(",")) return require(take(close));
    }
  }

  std::string_view string() {
    const bool single = take("'");
    require(single || take("\""));
    const size_t length = rest_.find(single ? '\'' : '"');
    require(length != std::string_view::npos);
    const std::string_view value = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return value;
  }

  bool boolean() {
    const bool value = take("True");
    require(value || take("False"));
    return value;
  }

  int64_t size() {
    skip_spaces();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    require(error == std::errc() && value >= 0);
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2's long integers
    return value;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  std::string_view source_;
  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view dictionary) {
  Cursor cursor(dictionary);
  NpyHeader header;
  std::set<std::string_view> keys;
  cursor.items("{", "}", [&] {
    const std::string_view key = cursor.string();
    cursor.require(keys.insert(key).second && cursor.take(":"));
    if (key == "descr") {
      if (cursor.take("[")) reject_contents("records with named fields");
      std::string_view code = cursor.string();
      header.big_endian = code.starts_with('>');
      if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
      parse_type(code, header);
    } else if (key == "fortran_order") {
      header.fortran_order = cursor.boolean();
    } else {
      cursor.require(key == "shape");
      cursor.items("(", ")", [&] { header.shape.push_back(cursor.size()); });
    }
  });
  cursor.require(keys.size() == 3);
  check_shape(header.shape);
  return header;
}

std::string format_npy_header(const NpyHeader& header) {
  const std::string code = header.dtype == DType::String
                               ? text("{}{}", header.unit_bytes == 1 ? 'S' : 'U', header.units)
                               : std::string(std::ranges::find(kTypeCodes, header.dtype, &TypeCode::dtype)->code);
  return text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", header.unit_bytes == 1 ? '|' : '<',
              code, join(header.shape), header.shape.size() == 1 ? "," : "");
}

}  // namespace lw::cli
