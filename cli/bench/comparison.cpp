#include "cli/bench/comparison.h"

#include <map>

namespace lw::cli {
namespace {

bool is_sound(const Outcome& outcome) { return outcome.figures && outcome.error.empty(); }

std::optional<Ratios> ratios_of(const Outcome& laneway, const Outcome& other) {
  if (!is_sound(laneway) || !is_sound(other)) return std::nullopt;
  const Figures& ours = *laneway.figures;
  const Figures& theirs = *other.figures;
  Ratios ratios{ours.speed.items_per_second / theirs.speed.items_per_second, ours.speed.p50_ms / theirs.speed.p50_ms,
                ours.speed.p99_ms / theirs.speed.p99_ms, std::nullopt};
  if (ours.device_mib && theirs.device_mib > 0.0) ratios.device_memory = *ours.device_mib / *theirs.device_mib;
  return ratios;
}

class Sides {
 public:
  explicit Sides(const MeasureSide& measure) : measure_(measure) {}

  const std::vector<Outcome>& operator[](const std::string& side) {
    if (!outcomes_.contains(side)) outcomes_.emplace(side, measure_(side));
    return outcomes_.at(side);
  }

 private:
  const MeasureSide& measure_;
  std::map<std::string, std::vector<Outcome>> outcomes_;
};

// Where neither of the other set-ups is sound, the refusal stands.
void fall_back(Result& expert, Sides& sides, size_t index) {
  const std::string reason = expert.outcome.error;
  for (const char* side : {"shared", "sessions"}) {
    const Outcome& other = sides[side][index];
    if (!is_sound(other)) continue;
    if (expert.fallback && other.figures->speed.items_per_second <= expert.outcome.figures->speed.items_per_second)
      continue;
    expert.outcome = other;
    expert.fallback = {side, reason};
  }
}

}  // namespace

void compare_sides(const std::vector<std::string>& setups, const MeasureSide& measure,
                   const std::function<void(const Result&)>& deliver) {
  Sides sides(measure);
  const std::vector<Outcome>& laneway = sides["laneway"];
  for (const Outcome& outcome : laneway) deliver({.side = "laneway", .outcome = outcome});
  for (const std::string& setup : setups) {
    for (size_t i = 0; i < laneway.size(); ++i) {
      Result result{.side = setup, .outcome = sides[setup][i]};
      if (setup == "expert" && result.outcome.refused) fall_back(result, sides, i);
      result.ratios = ratios_of(laneway[i], result.outcome);
      deliver(result);
    }
  }
}

}  // namespace lw::cli
