// The kernel of recurrent layers, and how its blocks divide the work.
#pragma once

#include "codegen/routine_source.h"

namespace lw::codegen {

// Defines Args. With `teams`, it serves only those.
std::string recurrence_text(const plan::Plan& plan, const plan::Routine& routine,
                            const std::optional<kernels::RecurrenceTeams>& teams);

// By rule of thumb, for the kernel that serves any.
kernels::RecurrenceTeams usual_teams(const plan::Plan& plan, const plan::Routine& routine,
                                     std::span<const int64_t> sizes, const Machine& machine);

// Those that are worth a kernel of their own and a timing. The width must be fixed.
std::vector<kernels::RecurrenceTeams> teams_to_tune(const plan::Plan& plan, const plan::Routine& routine,
                                                    std::span<const int64_t> sizes, const Machine& machine);

std::vector<Pass> recurrence_passes(const plan::Plan& plan, const plan::Routine& routine,
                                    std::span<const int64_t> sizes, const kernels::RecurrenceTeams& teams);

}  // namespace lw::codegen
