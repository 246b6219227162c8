#include "fuzz/onnx_mutator.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <vector>

namespace lw::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

// What a field holds. Those from Model on are messages.
enum class Kind : uint8_t {
  Other,
  Name,
  Data,
  Model,
  Graph,
  Node,
  Attribute,
  Tensor,
  Value,
  Type,
  Array,
  Shape,
  Flat,
  Function
};

struct Rule {
  Kind message;
  uint32_t number;
  Kind holds;
};

constexpr uint32_t kGraph = 7;
constexpr uint32_t kInput = 11;
constexpr uint32_t kOutput = 12;

// The field numbers are those of onnx.proto.
constexpr Rule kSchema[] = {
    {Kind::Model, kGraph, Kind::Graph},  {Kind::Model, 8, Kind::Flat},       {Kind::Model, 25, Kind::Function},
    {Kind::Graph, 1, Kind::Node},        {Kind::Graph, 5, Kind::Tensor},     {Kind::Graph, kInput, Kind::Value},
    {Kind::Graph, kOutput, Kind::Value}, {Kind::Node, 1, Kind::Name},        {Kind::Node, 2, Kind::Name},
    {Kind::Node, 5, Kind::Attribute},    {Kind::Attribute, 5, Kind::Tensor}, {Kind::Attribute, 6, Kind::Graph},
    {Kind::Tensor, 4, Kind::Data},       {Kind::Tensor, 8, Kind::Name},      {Kind::Tensor, 9, Kind::Data},
    {Kind::Tensor, 13, Kind::Flat},      {Kind::Value, 1, Kind::Name},       {Kind::Value, 2, Kind::Type},
    {Kind::Type, 1, Kind::Array},        {Kind::Array, 2, Kind::Shape},      {Kind::Shape, 1, Kind::Flat},
    {Kind::Function, 4, Kind::Name},     {Kind::Function, 5, Kind::Name},    {Kind::Function, 7, Kind::Node},
};

constexpr int64_t kIntegers[] = {0,   1,   -1,    2,         -2,        3,         4,         7,         32,
                                 129, -99, 65536, INT32_MAX, INT32_MIN, 1LL << 32, 1LL << 62, INT64_MAX, INT64_MIN};
// 0, -1, 0.5, 2, 1e30, the least above 0, both infinities and NaN.
constexpr uint32_t kFloatBits[] = {0, 0xBF800000, 0x3F000000, 0x40000000, 0x7149F2CA,
                                   1, 0x7F800000, 0xFF800000, 0x7FC00000};

struct Field {
  uint32_t number = 0;
  Wire wire = Wire::length_delimited;
  Kind kind = Kind::Model;
  uint64_t bits = 0;
  std::string bytes;
  std::vector<Field> fields;

  bool is_message() const { return kind >= Kind::Model; }
};

void decode(std::string_view bytes, Field& message) {
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    Field field{reader.tag(), reader.wire_type(), Kind::Other};
    if (field.wire == Wire::varint) field.bits = reader.get_uint64();
    if (field.wire == Wire::fixed32) field.bits = reader.get_fixed32();
    if (field.wire == Wire::fixed64) field.bits = reader.get_fixed64();
    if (field.wire == Wire::length_delimited) {
      for (const Rule& rule : kSchema) {
        if (rule.message == message.kind && rule.number == field.number) field.kind = rule.holds;
      }
      field.bytes = reader.get_string();
      if (field.is_message()) decode(field.bytes, field);
    }
    message.fields.push_back(std::move(field));
  }
}

std::string encode(const Field& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : message.fields) {
    if (field.wire == Wire::varint) writer.add_uint64(field.number, field.bits);
    if (field.wire == Wire::fixed32) writer.add_fixed32(field.number, static_cast<uint32_t>(field.bits));
    if (field.wire == Wire::fixed64) writer.add_fixed64(field.number, field.bits);
    if (field.wire == Wire::length_delimited)
      writer.add_string(field.number, field.is_message() ? encode(field) : field.bytes);
  }
  return bytes;
}

struct Place {
  Field* message;
  size_t position;

  Field& field() const { return message->fields[position]; }
  auto iterator() const { return message->fields.begin() + static_cast<std::ptrdiff_t>(position); }
};

// Every field below `message`, at any depth, for which `is_wanted(its message, the field)`.
template <typename Predicate>
void collect(Field& message, const Predicate& is_wanted, std::vector<Place>& found) {
  for (size_t i = 0; i < message.fields.size(); ++i) {
    if (is_wanted(message, message.fields[i])) found.push_back({&message, i});
    collect(message.fields[i], is_wanted, found);
  }
}

Field* child(Field* message, uint32_t number) {
  for (size_t i = 0; message != nullptr && i < message->fields.size(); ++i) {
    if (message->fields[i].number == number) return &message->fields[i];
  }
  return nullptr;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(Field& model) {
    const size_t way = below(8);
    // Most changes to anything but a number only break a link in the graph.
    const auto is_wanted = [&](const Field&, const Field& field) {
      return way >= 4 || field.kind == Kind::Data || field.wire != Wire::length_delimited;
    };
    const std::optional<Place> place = pick(model, is_wanted);
    if (!place) return;
    if (way < 4) return change_number(place->field());
    if (way == 4) place->message->fields.erase(place->iterator());
    if (way == 5) place->message->fields.insert(place->iterator(), Field(place->field()));
    if (way == 6) graft(model, model);
    if (way == 7) swap_kind_of_size(model);
  }

  // Puts a copy of one of the donor's fields where such a field belongs.
  void graft(Field& model, Field& donor) {
    const std::optional<Place> from = pick(donor, [](const Field&, const Field&) { return true; });
    if (!from) return;
    Field copy = from->field();
    const auto to = pick(model, [&](const Field& message, const Field& field) {
      return copy.kind == Kind::Name ? field.kind == Kind::Name
                                     : message.kind == from->message->kind && field.number == copy.number;
    });
    if (!to) return;
    copy.number = to->field().number;
    if (copy.kind != Kind::Name && below(3) == 0) {
      to->message->fields.insert(to->iterator(), std::move(copy));
    } else {
      to->field() = std::move(copy);
    }
  }

  // The donor's first input becomes the model's first output, and its outputs become the model's.
  void append(Field& model, Field& donor) {
    Field* graph = child(&model, kGraph);
    Field* next = child(&donor, kGraph);
    const Field* output = child(child(graph, kOutput), 1);
    const Field* input = child(child(next, kInput), 1);
    if (output == nullptr || input == nullptr) return;
    const std::string joint = output->bytes;
    const std::string replaced = input->bytes;
    const std::string suffix = std::to_string(below(1000));
    std::vector<Place> names;
    collect(
        *next, [](const Field&, const Field& field) { return field.kind == Kind::Name && !field.bytes.empty(); },
        names);
    for (const Place& name : names)
      name.field().bytes = name.field().bytes == replaced ? joint : name.field().bytes + suffix;
    std::erase_if(graph->fields, [](const Field& field) { return field.number == kOutput; });
    for (const Field& field : next->fields) {
      if (&field != child(next, kInput)) graph->fields.push_back(field);
    }
  }

  size_t below(size_t limit) { return random_() % limit; }

 private:
  template <typename Predicate>
  std::optional<Place> pick(Field& model, const Predicate& is_wanted) {
    std::vector<Place> places;
    collect(model, is_wanted, places);
    return places.empty() ? std::nullopt : std::optional(places[below(places.size())]);
  }

  uint64_t integer_near(uint64_t old) {
    return below(3) == 0 ? old + below(5) - 2 : kIntegers[below(std::size(kIntegers))];
  }

  void change_number(Field& field) {
    const uint32_t real = kFloatBits[below(std::size(kFloatBits))];
    if (field.kind != Kind::Data) {
      field.bits = field.wire == Wire::fixed32 ? real : integer_near(field.bits);
    } else if (field.bytes.size() >= 8 && below(3) != 0) {
      char* element = &field.bytes[below(field.bytes.size() / 8) * 8];
      uint64_t integer = 0;
      std::memcpy(&integer, element, 8);
      integer = integer_near(integer);
      std::memcpy(element, &integer, 8);
    } else if (field.bytes.size() >= 4) {
      std::memcpy(&field.bytes[below(field.bytes.size() / 4) * 4], &real, 4);
    }
  }

  // Makes a fixed dimension free, or a free one fixed.
  void swap_kind_of_size(Field& model) {
    const auto place = pick(model, [](const Field& message, const Field&) { return message.kind == Kind::Shape; });
    if (!place) return;
    const Field free{2, Wire::length_delimited, Kind::Other, 0, std::string(1, static_cast<char>('a' + below(3)))};
    const Field fixed{1, Wire::varint, Kind::Other, below(6)};
    place->field().fields = {child(&place->field(), 1) != nullptr ? free : fixed};
  }

  std::minstd_rand random_;
};

std::optional<Field> decode_model(std::string_view bytes) {
  try {
    Field model;
    decode(bytes, model);
    return model;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::string mutate_model(std::string_view model, unsigned seed) {
  std::optional<Field> tree = decode_model(model);
  if (!tree) return {};
  Mutator(seed).mutate(*tree);
  return encode(*tree);
}

std::string cross_models(std::string_view first, std::string_view second, unsigned seed) {
  std::optional<Field> model = decode_model(first);
  std::optional<Field> donor = decode_model(second);
  if (!model || !donor) return {};
  Mutator mutator(seed);
  if (mutator.below(3) == 0) {
    mutator.append(*model, *donor);
  } else {
    mutator.graft(*model, *donor);
  }
  return encode(*model);
}

}  // namespace lw::fuzz
