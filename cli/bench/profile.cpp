#include "cli/bench/profile.h"

#include <algorithm>

#include "cli/bench/gpu.h"
#include "device/profile.h"

namespace lw::cli {

Profile profile_of(std::span<const ProfiledStep> steps, size_t requests) {
  Profile profile;
  for (const ProfiledStep& step : steps) {
    auto group = std::ranges::find_if(profile, [&](const StepGroup& other) {
      return other.work == step.work && other.kernel == step.time.kernel && other.batch == step.batch;
    });
    if (group == profile.end()) group = profile.insert(group, {{}, step.work, step.time.kernel, step.batch});
    const double launches = static_cast<double>(step.requests) / static_cast<double>(requests * step.batch);
    group->names.push_back(step.origin);
    group->launches += launches;
    const auto add = [&](double& mean, double value) { mean += (value - mean) * launches / group->launches; };
    add(group->microseconds, step.time.microseconds);
    add(group->flops, step.flops);
    add(group->bytes, step.bytes);
  }
  std::ranges::sort(profile, {}, [](const StepGroup& group) { return -group.microseconds * group.launches; });
  return profile;
}

double share_of_limit(const StepGroup& group, const GpuInfo& gpu) {
  const bool is_narrow =
      group.work.find("float16") != std::string::npos || group.work.find("int8") != std::string::npos;
  const double seconds =
      std::max(group.bytes / gpu.bytes_per_second, group.flops / gpu.flops_per_second / (is_narrow ? 2 : 1));
  return 1e6 * seconds / group.microseconds;
}

bool is_cliff(const Profile& profile, const StepGroup& group, const GpuInfo& gpu) {
  return group.microseconds * group.launches > for_a_request(profile, &StepGroup::microseconds) / 10 &&
         share_of_limit(group, gpu) < 0.1;
}

double for_a_request(const Profile& profile, double StepGroup::*figure) {
  double sum = 0;
  for (const StepGroup& group : profile) sum += group.*figure * group.launches;
  return sum;
}

}  // namespace lw::cli
