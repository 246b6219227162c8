// gzip and deflate.
#pragma once

#include <functional>

#include "server/protocol/messages.h"

namespace lw::server {

inline bool is_known_encoding(std::string_view name) { return name == "gzip" || name == "deflate"; }

// No message of the gRPC service starts as either does.
inline bool looks_compressed(std::string_view message) {
  return message.starts_with('\x1f') || message.starts_with('\x78');
}

// Takes either format. `admit` is told of each stretch before it is kept, and throws to stop.
Bytes decompress(std::string_view compressed, const std::function<void(size_t bytes, size_t bytes_so_far)>& admit);

Pieces compress(Pieces plain, std::string_view encoding);

}  // namespace lw::server
