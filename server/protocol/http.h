// HTTP/1.1's framing, and the protocol's paths.
#pragma once

#include "server/protocol/messages.h"

namespace lw::server {

constexpr size_t kLargestHttpHead = 16384;

struct HttpHead {
  std::string method;
  std::string target;
  std::string authorization;
  std::string content_encoding;  // empty for none
  std::string accepted_encoding;
  uint64_t content_length = 0;
  std::optional<uint64_t> json_bytes;  // Inference-Header-Content-Length
  bool is_chunked = false;
  bool takes_chunks = false;
  bool keeps_alive = false;
  bool expects_continue = false;
  bool is_from_web_page = false;
};

// Reads one request after another. Both functions take what they can from the front of `bytes`; the rest is to be
// given again, with more behind it.
class HttpParser {
 public:
  HttpParser();
  ~HttpParser();

  // A body that is not chunked is the caller's to read.
  std::optional<HttpHead> read_head(std::string_view& bytes);

  // Adds to `body`, and says whether that is whole.
  bool read_chunks(std::string_view& bytes, std::string& body);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Call route(std::string_view method, std::string_view target);

}  // namespace lw::server
