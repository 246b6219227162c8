#pragma once

namespace lw {

// For what differs only in a name or a rule, so that every build compiles both sides.
#ifdef _WIN32
constexpr bool kOnWindows = true;
#else
constexpr bool kOnWindows = false;
#endif

}  // namespace lw
