#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "ort_plugin/names.h"

namespace lw::plugin {

// Tells `laneway exec` of a model, if the program runs under it. Appending keeps the lines of several processes whole.
inline void report(bool is_taken, std::string_view words) {
  const char* path = std::getenv(kExecReport);
  std::FILE* file = path == nullptr ? nullptr : std::fopen(path, "r+");
  // A process that outlives the command must not make the file again.
  if (file != nullptr) file = std::freopen(path, "a", file);
  if (file == nullptr) return;
  std::fprintf(file, "%c%.*s\n", is_taken ? '+' : '-', static_cast<int>(words.size()), words.data());
  std::fclose(file);
}

}  // namespace lw::plugin
