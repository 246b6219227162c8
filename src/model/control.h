// What branches and loops have in common. Each subgraph is a body of its own.
#pragma once

#include "model/walker.h"

namespace lw::model {

[[noreturn]] void refuse(const Walker& walker, const Task& task, std::string_view reason);

// A condition or a count. Nothing where a rehearsal does not know it.
std::optional<int64_t> scalar(const Walker& walker, const Task& task, const Value& value, std::string_view role);

Values with_captures(Values own, const Subgraph& subgraph, const Task& task);

// A subgraph need not fit the shapes of requests that never run it.
bool is_misfit(const Error& error);

}  // namespace lw::model
