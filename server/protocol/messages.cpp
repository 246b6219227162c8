#include "server/protocol/messages.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace lw::server {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors travel as they lie in memory");

// Below this, a copy costs less than a piece of its own.
constexpr size_t kLeastPieceBytes = 8192;

constexpr std::array<StatusInfo, 16> kStatuses{{
    {Status::Ok, "ok", "OK", 0},
    {Status::Invalid, "invalid", "Bad Request", 3},
    {Status::Unauthenticated, "unauthenticated", "Unauthorized", 16},
    {Status::Forbidden, "forbidden", "Forbidden", 7},
    {Status::NotFound, "not_found", "Not Found", 5},
    {Status::WrongMethod, "wrong_method", "Method Not Allowed", 12},
    {Status::TooSlow, "too_slow", "Request Timeout", 4},
    {Status::TooLarge, "too_large", "Content Too Large", 8},
    {Status::Compressed, "compressed", "Unsupported Media Type", 12},
    {Status::Overloaded, "overloaded", "Too Many Requests", 8},
    {Status::HeadTooLarge, "head_too_large", "Request Header Fields Too Large", 8},
    {Status::Cancelled, "cancelled", "Client Closed Request", 1},
    {Status::Internal, "internal", "Internal Server Error", 13},
    {Status::Unavailable, "unavailable", "Service Unavailable", 14},
    {Status::DeadlineExceeded, "deadline_exceeded", "Gateway Timeout", 4},
    {Status::OutOfMemory, "out_of_memory", "Insufficient Storage", 8},
}};

constexpr std::array<Datatype, 14> kDatatypes{{
    {DType::Bool, "BOOL", "TYPE_BOOL", 1},
    {DType::UInt8, "UINT8", "TYPE_UINT8", 2},
    {DType::UInt16, "UINT16", "TYPE_UINT16", 3},
    {DType::UInt32, "UINT32", "TYPE_UINT32", 4},
    {DType::UInt64, "UINT64", "TYPE_UINT64", 5},
    {DType::Int8, "INT8", "TYPE_INT8", 6},
    {DType::Int16, "INT16", "TYPE_INT16", 7},
    {DType::Int32, "INT32", "TYPE_INT32", 8},
    {DType::Int64, "INT64", "TYPE_INT64", 9},
    {DType::Float16, "FP16", "TYPE_FP16", 10},
    {DType::Float32, "FP32", "TYPE_FP32", 11},
    {DType::Float64, "FP64", "TYPE_FP64", 12},
    {DType::String, "BYTES", "TYPE_STRING", 13},
    {DType::BFloat16, "BF16", "TYPE_BF16", 14},
}};

std::string describe_input(const WireTensor& input) {
  return text("input {}: {} {}", quote(input.name), datatype_of(input.dtype)->name, format_shape(input.shape));
}

}  // namespace

const StatusInfo& info_of(Status status) { return *std::ranges::find(kStatuses, status, &StatusInfo::status); }

Bytes Bytes::own(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

void Pieces::add(const Bytes& bytes) {
  if (bytes.view.size() < kLeastPieceBytes) {
    tail_ += bytes.view;
    return;
  }
  close_tail();
  pieces_.push_back(bytes);
  size_ += bytes.view.size();
}

void Pieces::close_tail() {
  size_ += tail_.size();
  if (!tail_.empty()) pieces_.push_back(Bytes::own(std::exchange(tail_, {})));
}

std::vector<Bytes> Pieces::finish() && {
  close_tail();
  return std::move(pieces_);
}

const Datatype* datatype_of(DType dtype) {
  const auto found = std::ranges::find(kDatatypes, dtype, &Datatype::dtype);
  return found == kDatatypes.end() ? nullptr : &*found;
}

std::optional<DType> dtype_of_config_number(int number) {
  const auto found = std::ranges::find(kDatatypes, number, &Datatype::config_number);
  return found == kDatatypes.end() ? std::nullopt : std::optional(found->dtype);
}

DType parse_datatype(std::string_view name, std::string_view input) {
  const auto found = std::ranges::find(kDatatypes, name, &Datatype::name);
  if (found != kDatatypes.end()) return found->dtype;
  refuse(Status::Invalid, "input {}: the datatype is {}; expected one of {}", quote(input), quote(name),
         join(kDatatypes, ", ", [](const Datatype& type) { return type.name; }));
}

size_t count_elements(const WireTensor& input) {
  try {
    return static_cast<size_t>(element_count(input.shape));
  } catch (const Error& error) {
    refuse(Status::Invalid, "input {}: {}", quote(input.name), error.what());
  }
}

void check_size(const WireTensor& input, size_t bytes) {
  const size_t count = count_elements(input);
  const size_t size = size_of(input.dtype);
  if (bytes % size == 0 && bytes / size == count) return;
  refuse(Status::Invalid, "{} has {} elements of {} bytes, and the data has {} bytes", describe_input(input), count,
         size, bytes);
}

void settle(WireTensor& input) {
  const std::string_view data = input.data.view;
  if (input.dtype == DType::String) {
    const size_t count = count_elements(input);
    const size_t found = split_strings(input).size();
    if (found == count) return;
    refuse(Status::Invalid, "{} has {} elements, and the data has {}", describe_input(input), count, found);
  }
  check_size(input, data.size());
  if (input.dtype == DType::Bool && std::ranges::any_of(data, [](unsigned char byte) { return byte > 1; })) {
    refuse(Status::Invalid, "{} holds a byte that is neither 0 nor 1", describe_input(input));
  }
  if (reinterpret_cast<uintptr_t>(data.data()) % size_of(input.dtype) != 0) input.data = Bytes::own(std::string(data));
}

bool SharedSpan::is_given(std::string_view tensor) const {
  if (region.has_value() != bytes.has_value() || (!region && offset > 0))
    refuse(Status::Invalid, "{} needs both shared_memory_region and shared_memory_byte_size", quote(tensor));
  return region.has_value();
}

void refuse_load_parameter(std::string_view name) {
  refuse(Status::Invalid, "models are loaded only from the repository, so a load takes no parameter {}", quote(name));
}

void check_count(size_t count, size_t limit, const char* items) {
  if (count >= limit) refuse(Status::Invalid, "the request has more than {} {}", limit, items);
}

std::string to_base64(std::string_view bytes) {
  std::string digits((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(digits.data()), reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return digits;
}

std::string from_base64(std::string_view digits) {
  constexpr size_t kLongest = 1024;
  std::array<char, kLongest> bytes{};
  const int count = digits.size() > kLongest ? -1
                                             : EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                                               reinterpret_cast<const unsigned char*>(digits.data()),
                                                               static_cast<int>(digits.size()));
  const auto padding = std::ranges::count(digits, '=');
  if (count < padding) refuse(Status::Invalid, "expected up to {} letters of base64, got {}", kLongest, quote(digits));
  return {bytes.data(), static_cast<size_t>(count - padding)};
}

void append_string(std::string& data, std::string_view element) {
  if (element.size() > UINT32_MAX) refuse(Status::TooLarge, "a string of the protocol must be under 4 GiB");
  const auto length = static_cast<uint32_t>(element.size());
  data.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(element);
}

std::vector<std::string_view> split_strings(const WireTensor& tensor) {
  std::vector<std::string_view> strings;
  for (std::string_view rest = tensor.data.view; !rest.empty();) {
    uint32_t length = 0;
    if (rest.size() >= sizeof(length)) std::memcpy(&length, rest.data(), sizeof(length));
    if (rest.size() < sizeof(length) + length) {
      refuse(Status::Invalid, "input {}: the data ends inside string {}", quote(tensor.name), strings.size());
    }
    strings.push_back(rest.substr(sizeof(length), length));
    rest.remove_prefix(sizeof(length) + length);
  }
  return strings;
}

}  // namespace lw::server
