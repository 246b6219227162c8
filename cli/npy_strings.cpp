// A path is the standard library's one converter between encodings that is not deprecated.
#include "cli/npy_strings.h"

#include <algorithm>
#include <filesystem>

#include "base/values.h"

namespace lw::cli {
namespace {

template <typename String>
String without_padding(String string) {
  while (!string.empty() && string.back() == 0) string.pop_back();
  return string;
}

std::string utf32_to_utf8(std::string_view element) {
  std::u32string letters(element.size() / sizeof(char32_t), 0);
  std::memcpy(letters.data(), element.data(), element.size());
  try {
    const std::u8string utf8 = std::filesystem::path(without_padding(std::move(letters))).u8string();
    return {utf8.begin(), utf8.end()};
  } catch (const std::filesystem::filesystem_error&) {
    fail(ErrorKind::InvalidInput, "it holds a string that is not Unicode");
  }
}

template <typename String>
std::string padded(const std::vector<String>& strings, NpyHeader& header) {
  header.unit_bytes = sizeof(typename String::value_type);
  for (const String& string : strings) header.units = std::max(header.units, string.size());
  const size_t width = header.units * header.unit_bytes;
  std::string data(strings.size() * width, '\0');
  for (size_t i = 0; i < strings.size(); ++i)
    std::memcpy(&data[i * width], strings[i].data(), strings[i].size() * header.unit_bytes);
  return data;
}

}  // namespace

Tensor decode_npy_strings(const NpyHeader& header, std::string_view data) {
  const size_t width = header.units * header.unit_bytes;
  std::vector<std::string> strings;
  for (size_t start = 0; start < data.size(); start += width) {
    const std::string_view element = data.substr(start, width);
    strings.push_back(header.unit_bytes == 1 ? without_padding(std::string(element)) : utf32_to_utf8(element));
  }
  return make_strings(header.shape, std::vector<std::string_view>(strings.begin(), strings.end()));
}

std::string encode_npy_strings(const Tensor& tensor, NpyHeader& header) {
  const std::vector<std::string_view> strings = strings_of(tensor);
  std::vector<std::u32string> decoded;
  decoded.reserve(strings.size());
  try {
    for (const std::string_view string : strings)
      decoded.push_back(std::filesystem::path(std::u8string(string.begin(), string.end())).u32string());
  } catch (const std::filesystem::filesystem_error&) {
    return padded(strings, header);
  }
  return padded(decoded, header);
}

}  // namespace lw::cli
