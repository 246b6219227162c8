#include "onnx/read/foreign.h"

#include <algorithm>
#include <array>

namespace lw::onnx {
namespace {

using namespace std::string_view_literals;

struct Magic {
  size_t offset;
  std::string_view bytes;
  std::string_view meaning;
};

constexpr std::string_view kPickle = "a Python pickle, such as a PyTorch checkpoint; export it with torch.onnx.export";

constexpr auto kMagics = std::to_array<Magic>({
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; unpack it, or export it with torch.onnx.export"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {4, "\0\0\0\0{\""sv, "a safetensors file, which holds weights but no graph; export the model to ONNX"},
    {4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
    {4, "TFL3", "a TensorFlow Lite model; convert it with tf2onnx"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it with tf2onnx"},
    {0, "GGUF", "a GGUF file; export the original model to ONNX"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
});

}  // namespace

bool is_lfs_pointer(std::string_view contents) { return contents.starts_with("version https://git-lfs"); }

std::string_view identify_foreign_file(std::string_view contents) {
  if (is_lfs_pointer(contents)) return kLfsAdvice;
  // From the longest match down: the length that starts a safetensors file can look like a short magic number.
  const Magic* best = nullptr;
  for (const Magic& magic : kMagics) {
    const bool matches = contents.size() >= magic.offset && contents.substr(magic.offset).starts_with(magic.bytes);
    if (matches && (best == nullptr || magic.bytes.size() > best->bytes.size())) best = &magic;
  }
  if (best != nullptr) return best->meaning;

  const std::string_view start = contents.substr(std::min(contents.find_first_not_of(" \t\r\n"), contents.size()));
  if (start.starts_with('<')) return "an HTML or XML page, as a failed download leaves; download the raw file";
  if (start.starts_with('{')) return "JSON text";
  return {};
}

}  // namespace lw::onnx
