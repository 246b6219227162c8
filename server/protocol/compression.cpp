#include "server/protocol/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

namespace lw::server {
namespace {

// Added to zlib's window bits.
constexpr int kGzipHeader = 16;
constexpr int kEitherHeader = 32;

constexpr int kMemoryLevel = 8;

// One call of zlib at a time, on input of any size.
class ZlibStream {
 public:
  using Step = int (*)(z_stream*, int);

  ZlibStream(const std::function<int(z_stream*)>& open, int (*close)(z_stream*)) : close_(close) {
    if (open(&stream_) != Z_OK) throw std::bad_alloc();
  }
  ZlibStream(const ZlibStream&) = delete;
  ZlibStream& operator=(const ZlibStream&) = delete;
  ~ZlibStream() { close_(&stream_); }

  // Takes from the front of `input`, and gives zlib's status.
  int advance(Step step, std::string_view& input, int flush) {
    const auto offered = static_cast<uInt>(std::min<size_t>(input.size(), UINT_MAX));
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = offered;
    stream_.next_out = reinterpret_cast<Bytef*>(block_.data());
    stream_.avail_out = static_cast<uInt>(block_.size());
    const int status = step(&stream_, flush);
    input.remove_prefix(offered - stream_.avail_in);
    return status;
  }

  std::string_view output() const { return {block_.data(), block_.size() - stream_.avail_out}; }
  const char* error() const { return stream_.msg != nullptr ? stream_.msg : "it is cut short"; }
  void restart_inflating() { inflateReset(&stream_); }

 private:
  z_stream stream_{};
  int (*close_)(z_stream*);
  std::array<char, 65536> block_{};
};

}  // namespace

Bytes decompress(std::string_view compressed, const std::function<void(size_t, size_t)>& admit) {
  ZlibStream zlib([](z_stream* stream) { return inflateInit2(stream, MAX_WBITS + kEitherHeader); }, inflateEnd);
  std::string plain;
  while (true) {
    const int status = zlib.advance(inflate, compressed, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      refuse(Status::Invalid, "the request is not valid gzip or deflate: {}", zlib.error());
    admit(zlib.output().size(), plain.size());
    plain += zlib.output();
    if (status == Z_OK) continue;
    if (compressed.empty()) return Bytes::own(std::move(plain));
    zlib.restart_inflating();  // gzip may have several members
  }
}

// Tensors gain little from a higher level.
Pieces compress(Pieces plain, std::string_view encoding) {
  const int window = MAX_WBITS + (encoding == "gzip" ? kGzipHeader : 0);
  const auto open = [&](z_stream* stream) {
    return deflateInit2(stream, Z_BEST_SPEED, Z_DEFLATED, window, kMemoryLevel, Z_DEFAULT_STRATEGY);
  };
  ZlibStream zlib(open, deflateEnd);
  Pieces compressed;
  for (Bytes& piece : std::move(plain).finish()) {
    while (!piece.view.empty()) {
      zlib.advance(deflate, piece.view, Z_NO_FLUSH);
      compressed.tail() += zlib.output();
    }
  }
  std::string_view nothing;
  for (int status = Z_OK; status == Z_OK; compressed.tail() += zlib.output())
    status = zlib.advance(deflate, nothing, Z_FINISH);
  return compressed;
}

}  // namespace lw::server
