#pragma once

#include <string>

#include "streams.h"

namespace lw::stress {

// What the process holds now, as "heap=BYTES resident=BYTES threads=COUNT ...".
std::string describe_levels(const laneway::Runtime& runtime, const Streams& streams);

}  // namespace lw::stress
