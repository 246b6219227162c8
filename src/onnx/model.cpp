#include "onnx/model.h"

#include <protozero/exception.hpp>

#include "base/digest.h"
#include "base/os.h"
#include "onnx/read/decode.h"
#include "onnx/read/extent.h"
#include "onnx/read/foreign.h"

namespace lw::onnx {
namespace {

// Writers put ir_version first: field 1, holding a small number.
bool starts_like_onnx(std::string_view contents) {
  return contents[0] == '\x08' && (contents.size() == 1 || (contents[1] > 0 && contents[1] < 64));
}

Outline read_outline(const std::string& name, std::string_view contents) {
  if (contents.empty()) fail(ErrorKind::InvalidModel, "{} is empty", name);
  // The format's lengths have 32 bits.
  if (contents.size() > UINT32_MAX && starts_like_onnx(contents)) {
    fail(ErrorKind::InvalidModel, "{} has {}, and a model's own file can hold 4 GiB; save its weights as external data",
         name, format_bytes(contents.size()));
  }
  bool ends_early = true;
  try {
    Outline outline = decode_outline(contents);
    // Opsets follow the graph, and are required since version 3.
    const bool is_ancient = outline.ir_version == 1 || outline.ir_version == 2;
    if (outline.graph && (is_ancient || !outline.opsets.empty())) return outline;
  } catch (const protozero::end_of_buffer_exception&) {
    ends_early = true;
  } catch (const protozero::exception&) {
    ends_early = false;
  }
  if (const std::string_view what = identify_foreign_file(contents); !what.empty()) {
    fail(ErrorKind::InvalidModel, "{} is not an ONNX model: it is {}", name, what);
  }
  if (!starts_like_onnx(contents)) fail(ErrorKind::InvalidModel, "{} is not an ONNX model", name);
  if (!ends_early) fail(ErrorKind::InvalidModel, "{} is damaged, or is not an ONNX model", name);
  fail(ErrorKind::InvalidModel, "{} is truncated: it ends after {} bytes, inside the model; copy or download it again",
       name, contents.size());
}

Model read(const std::string& name, const std::filesystem::path& path, const FileBytes& file) {
  const Outline outline = read_outline(name, {reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()});
  try {
    Storage storage(path, file.owner);
    auto document = std::make_shared<Document>(decode_document(outline, storage));
    check_extent(*document);
    document->bytes_owner = file.owner;
    document->external_files = storage.external_files();
    return {name, path, file.bytes, decode_signature(outline.graph.value_or(""), document->graph), document};
  } catch (const protozero::exception&) {
    fail(ErrorKind::InvalidModel, "{} is damaged: its graph is not valid ONNX; copy or download it again", name);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

}  // namespace

Model read_file(const std::filesystem::path& path) {
  return read(printable(path.filename().string()), path, map_file(path));
}

Model read_bytes(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return read("the model in memory", {}, {*copy, copy});
}

std::string fingerprint(const Model& model) {
  std::string parts = digest(model.bytes);
  for (const FileBytes& file : model.document->external_files) parts += digest(file.bytes);
  return digest(std::as_bytes(std::span(parts)));
}

}  // namespace lw::onnx
