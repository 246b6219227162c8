#pragma once

#include <string>

#include "codegen/source.h"

namespace lw::codegen {

// Throws DeviceUnavailable for an NVRTC that is too old. `version` is 1208 for 12.8.
void check_version(int version, const Target& target);

// Covers the source, the headers that it includes, the target and the compiler's version.
std::string kernel_key(const std::string& source, const Target& target);

// A cubin, from the disk cache or from NVRTC. Needs no GPU, and may run on many threads at once.
std::string compile(const std::string& source, const Target& target);

}  // namespace lw::codegen
