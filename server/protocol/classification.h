// Triton's classification extension.
#pragma once

#include <span>

#include "server/protocol/messages.h"

namespace lw::server {

// The `count` highest scores, of each row if it `has_rows`, as strings "SCORE:INDEX" or "SCORE:INDEX:LABEL".
WireTensor classify(const WireTensor& scores, bool has_rows, uint64_t count, std::span<const std::string> labels);

}  // namespace lw::server
