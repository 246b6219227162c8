// Timelines as files in Chrome's JSON trace format, which Perfetto opens.
#pragma once

#include <filesystem>
#include <span>

#include "trace/recording.h"

namespace lw::trace {

// Each timeline comes with its summaries. Throws a File error.
void write_trace(const std::filesystem::path& path, std::span<const Timeline> timelines);

// Records until the last holder of this path lets go, or the process exits; then writes the file and logs its summary.
// Throws a File error now if it cannot be written.
std::shared_ptr<const void> record_to_file(const std::filesystem::path& path);

}  // namespace lw::trace
