#include "cuda/step.h"

#include <algorithm>
#include <array>

namespace lw::cuda {

void Step::add_form(std::function<codegen::Source()> generate, size_t most_shared_bytes) {
  Form& form = forms_.emplace_back();
  form.generate = std::move(generate);
  form.most_shared_bytes = most_shared_bytes;
}

const codegen::Source& Step::source(size_t form) const {
  Form& entry = forms_[form];
  const std::lock_guard lock(entry.generating);
  if (!entry.source) entry.source = entry.generate();
  return *entry.source;
}

CUfunction Step::function(size_t form) const {
  Form& entry = forms_[form];
  if (entry.function == nullptr) {
    const std::lock_guard lock(entry.loading);
    if (!entry.kernel)
      entry.kernel = environment_.gpu.load_kernel(source(form).text, environment_.target, entry.most_shared_bytes);
    entry.function = entry.kernel.get();
  }
  return entry.function;
}

Step::KernelLaunch Step::bind_form(size_t form, const Sizes& sizes, const Grid& grid) const {
  const codegen::Arguments& arguments = source(form).arguments;
  return [&arguments, grid, kernel = function(form), sized = arguments.pack_sizes(sizes),
          may_start_early = environment_.target.has_dependent_launch()](const Launch& launch, void* parameters) {
    std::vector<int64_t> packed = sized;
    arguments.pack_addresses(launch.frame, packed);
    std::array<void*, 2> both{parameters, packed.data()};
    void** const all = &both[parameters == nullptr ? 1 : 0];
    if (launch.record) return launch.record(kernel, grid, all);
    launch_kernel(kernel, grid, launch.stream, may_start_early && launch.follows_kernel, all);
  };
}

std::string Step::key_of(const Sizes& sizes, const std::vector<int64_t>& numbers) const {
  return text("{}\n{}\n{}", source(0).text, join(source(0).arguments.pack_sizes(sizes)), join(numbers));
}

void launch_kernel(CUfunction function, const Grid& grid, CUstream stream, bool starts_early, void** arguments) {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (starts_early) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {grid.cluster, 1, 1};
  }
  const CUlaunchConfig config{static_cast<unsigned>(grid.blocks),
                              1,
                              1,
                              static_cast<unsigned>(grid.threads),
                              1,
                              1,
                              static_cast<unsigned>(grid.shared_bytes),
                              stream,
                              attributes.data(),
                              count};
  check(driver().cuLaunchKernelEx(&config, function, arguments, nullptr), "launch a kernel");
}

}  // namespace lw::cuda
