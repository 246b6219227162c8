#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "trace/summary.h"

namespace lw::cli {

// What limited Laneway's side. It has no lines where that is not known.
struct Diagnosis {
  trace::Figures figures;
  std::vector<std::string> lines;

  static auto fields(auto& self) { return std::tie(self.figures, self.lines); }
};

}  // namespace lw::cli
