#include "cuda/step.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/parallel.h"

namespace lw::cuda {

const codegen::Source& Form::source() const {
  const std::lock_guard lock(generating_);
  if (!source_) source_ = generate_();
  return *source_;
}

CUfunction Form::function() const {
  if (function_ == nullptr) {
    const std::lock_guard lock(loading_);
    if (!kernel_) kernel_ = environment_.gpu.load_kernel(source().text, environment_.target, most_shared_bytes_);
    function_ = kernel_.get();
  }
  return function_;
}

void load_forms(const std::vector<SharedForm>& forms, size_t most_threads, const std::function<bool()>& should_stop) {
  std::unordered_set<std::string_view> seen;
  std::vector<SharedForm> distinct;
  std::ranges::copy_if(forms, std::back_inserter(distinct),
                       [&](const SharedForm& form) { return seen.insert(form->source().text).second; });
  const auto load = [&](size_t i) {
    if (!should_stop()) distinct[i]->function();
  };
  parallel_for(distinct.size(), load, most_threads);
}

void Step::add_form(std::function<codegen::Source()> generate, size_t most_shared_bytes) {
  forms_.push_back(std::make_shared<const Form>(environment_, std::move(generate), most_shared_bytes));
}

KernelLaunch bind_form(const SharedForm& form, const Sizes& sizes, const Grid& grid) {
  const codegen::Source& source = form->source();
  return [form, &source, grid, kernel = form->function(), sized = source.arguments.pack_sizes(sizes),
          sized_prologue = source.of_prologue ? source.of_prologue->pack_sizes(sizes) : std::vector<int64_t>(),
          may_start_early = form->target().has_dependent_launch() && !grid.is_cooperative](const Launch& launch,
                                                                                           void* parameters) {
    std::vector<int64_t> packed = sized;
    std::vector<int64_t> of_prologue = sized_prologue;
    source.arguments.pack_addresses(launch.frame, packed);
    if (source.of_prologue) source.of_prologue->pack_addresses(launch.frame, of_prologue);
    std::array<void*, 3> possible{parameters, packed.data(), of_prologue.data()};
    void** const all = &possible[parameters == nullptr ? 1 : 0];
    if (launch.record) return launch.record(kernel, grid, all);
    launch_kernel(kernel, grid, launch.stream, may_start_early && launch.follows_kernel, all);
  };
}

std::string Step::key_of(const Sizes& sizes, const std::vector<int64_t>& numbers) const {
  return text("{}\n{}\n{}", forms_[0]->source().text, join(forms_[0]->source().arguments.pack_sizes(sizes)),
              join(numbers));
}

void launch_kernel(CUfunction function, const Grid& grid, CUstream stream, bool starts_early, void** arguments) {
  std::array<CUlaunchAttribute, 3> attributes{};
  unsigned count = 0;
  if (starts_early) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {grid.cluster, 1, 1};
  }
  if (grid.is_cooperative) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[count++].value.cooperative = 1;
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
