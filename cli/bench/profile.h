#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace lw {
struct ProfiledStep;
}

namespace lw::cli {

struct GpuInfo;

// Steps that do the same work with the same kernel, as the layers of a transformer do.
struct StepGroup {
  std::vector<std::string> names;
  std::string work;
  std::string kernel;
  size_t batch = 0;         // the requests that share a launch
  double microseconds = 0;  // this and the next two are the mean of one launch
  double flops = 0;
  double bytes = 0;
  double launches = 0;  // of all these steps, for one request

  static auto fields(auto& self) {
    return std::tie(self.names, self.work, self.kernel, self.batch, self.microseconds, self.flops, self.bytes,
                    self.launches);
  }
};

// The costliest is first.
using Profile = std::vector<StepGroup>;

// `requests` were sent while the steps were noted.
Profile profile_of(std::span<const ProfiledStep> steps, size_t requests);

// Of the GPU's rate of memory or of arithmetic, whichever is nearer.
double share_of_limit(const StepGroup& group, const GpuInfo& gpu);

// Whether the steps take over a tenth of a request's time, at under a tenth of that limit.
bool is_cliff(const Profile& profile, const StepGroup& group, const GpuInfo& gpu);

// One request's share of the sum over all steps.
double for_a_request(const Profile& profile, double StepGroup::*figure);

}  // namespace lw::cli
