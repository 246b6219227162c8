#include "onnx/model.h"

#include <array>
#include <protozero/exception.hpp>
#include <unordered_set>

#include "base/evictable.h"
#include "base/file_copy.h"
#include "onnx/lower.h"
#include "onnx/read/decode.h"
#include "onnx/read/extent.h"
#include "onnx/read/foreign.h"

namespace lw::onnx {
namespace {

// Writers put ir_version first: field 1, holding a small number.
bool starts_like_onnx(std::string_view contents) {
  return contents[0] == '\x08' && (contents.size() == 1 || (contents[1] > 0 && contents[1] < 64));
}

void check_is_onnx(const std::string& name, std::string_view start) {
  if (const std::string_view what = identify_foreign_file(start); !what.empty()) {
    fail(ErrorKind::InvalidModel, "{} is not an ONNX model: it is {}", name, what);
  }
  if (!starts_like_onnx(start)) fail(ErrorKind::InvalidModel, "{} is not an ONNX model", name);
}

// The format's lengths have 32 bits.
constexpr size_t kMostFileBytes = UINT32_MAX;

[[noreturn]] void refuse_size(const std::string& name, std::span<const std::byte> start, size_t size) {
  check_is_onnx(name, {reinterpret_cast<const char*>(start.data()), start.size()});
  fail(ErrorKind::InvalidModel, "{} has {}, and a model's own file can hold 4 GiB; save its weights as external data",
       name, format_bytes(size));
}

Outline read_outline(const std::string& name, std::string_view contents) {
  if (contents.empty()) fail(ErrorKind::InvalidModel, "{} is empty", name);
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
  check_is_onnx(name, contents);
  if (!ends_early) fail(ErrorKind::InvalidModel, "{} is damaged, or is not an ONNX model", name);
  fail(ErrorKind::InvalidModel, "{} is truncated: it ends after {} bytes, inside the model; copy or download it again",
       name, contents.size());
}

void discard_unused_initializers(const Graph& graph) {
  std::unordered_set<std::string_view> used(graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) std::ranges::copy(names_read_by(node), std::inserter(used, used.end()));
  for (const StoredTensor& stored : graph.initializers) {
    const std::shared_ptr<Evictable> constant = stored.tensor ? Evictable::of(*stored.tensor) : nullptr;
    if (constant && !used.contains(stored.name)) constant->discard();
  }
}

Model decode(const std::string& name, const std::filesystem::path& path, FileCopy file,
             const std::filesystem::path& data_folder) {
  const Outline outline = read_outline(name, file.contents());
  Model model{name, path, file.bytes};
  try {
    const auto storage = std::make_shared<Storage>(path, std::move(file), data_folder);
    const auto document = std::make_shared<Document>(decode_document(outline, *storage));
    storage->pin_overlapping_tensors();
    discard_unused_initializers(document->graph);
    storage->check_unchanged();
    check_extent(*document);
    document->storage = storage;
    model.signature = decode_signature(document->graph, outline.ir_version, model.untyped_outputs);
    model.document = document;
  } catch (const protozero::exception&) {
    fail(ErrorKind::InvalidModel, "{} is damaged: its graph is not valid ONNX; copy or download it again", name);
  } catch (const FileChanged&) {
    throw;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
  if (!model.untyped_outputs.empty()) infer_outputs(model);
  return model;
}

// Reads again where a file has changed meanwhile.
template <typename Read>
Model read_whole_version(const Read& read) {
  constexpr int kMostAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    try {
      return read();
    } catch (const FileChanged&) {
      if (attempt == kMostAttempts) throw;
    }
  }
}

}  // namespace

Model read_file(const std::filesystem::path& path, const std::filesystem::path& data_folder) {
  const std::string name = printable(path.filename().string());
  return read_whole_version([&] {
    const FileReader file(path);
    if (const size_t size = file.version().size; size > kMostFileBytes) {
      std::array<std::byte, 256> start{};
      file.read(0, start);
      refuse_size(name, start, size);
    }
    return decode(name, path, copy_of_file(file), data_folder);
  });
}

Model read_bytes(std::span<const std::byte> bytes, const std::filesystem::path& data_folder) {
  const std::string name = "the model in memory";
  if (bytes.size() > kMostFileBytes) refuse_size(name, bytes, bytes.size());
  return read_whole_version([&] { return decode(name, {}, copy_of_bytes(bytes), data_folder); });
}

std::string fingerprint(const Model& model) { return model.document->storage->fingerprint(); }

}  // namespace lw::onnx
