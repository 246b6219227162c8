#include "plan/binding.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "base/offset_allocator.h"
#include "base/pages.h"
#include "plan/concurrency.h"

namespace lw::plan {
namespace {

// Without the one that stacking adds.
std::span<const std::string> own_size_names(const Plan& plan) {
  const bool is_stacked = plan.batching.kind == Batching::Kind::Stacked;
  return std::span(plan.size_names).first(plan.size_names.size() - (is_stacked ? 1 : 0));
}

void check_sizes(const Plan& plan, const Sizes& sizes) {
  ir::check_requirements(plan.requirements, own_size_names(plan), sizes);
  for (const Step& step : plan.steps) {
    const auto check = [&](const ir::Expr& count) {
      if (evaluate(count, sizes) <= ir::kLargestCount) return;
      fail(ErrorKind::Unsupported, "at {}, {} works on {} elements, and the most is {}; send a smaller batch",
           ir::describe_sizes(own_size_names(plan), sizes), step.origin, evaluate(count, sizes), ir::kLargestCount);
    };
    if (step.routine() == nullptr) {
      check(step.kernel().rows);
      check(step.kernel().columns);
    }
    check(plan.buffers[step.output()].count);
  }
}

// Each branch has a part of the arena to itself, since a step that reused another branch's room would wait for it.
void place_intermediates(const Plan& plan, std::span<const size_t> bytes, Binding& binding) {
  std::vector<size_t> last_use(plan.buffers.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const BufferId written : plan.steps[i].writes()) last_use[written] = i;
    for (const BufferId read : plan.steps[i].reads()) last_use[read] = i;
  }
  std::vector<std::vector<std::pair<BufferId, uint8_t>>> dying(plan.steps.size());
  std::vector<bool> is_placed(plan.buffers.size());
  std::vector<OffsetAllocator> parts(kMostBranches);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const auto place = [&](BufferId buffer, size_t last_step) {
      binding.offsets[buffer] = parts[binding.branches[i]].allocate(bytes[buffer]).value_or(0);
      dying[last_step].emplace_back(buffer, binding.branches[i]);
    };
    for (const BufferId written : plan.steps[i].writes()) {
      if (plan.buffers[written].kind != BufferKind::Intermediate || is_placed[written]) continue;
      is_placed[written] = true;
      place(written, last_use[written]);
    }
    if (const std::optional<BufferId> scratch = plan.steps[i].scratch()) place(*scratch, i);
    for (const auto& [dead, branch] : dying[i]) parts[branch].release(binding.offsets[dead], bytes[dead]);
  }
  std::array<size_t, kMostBranches> starts{};
  binding.arena_bytes = binding.outputs_end;
  for (size_t b = 0; b < kMostBranches; ++b)
    starts[b] = std::exchange(binding.arena_bytes, binding.arena_bytes + parts[b].end());
  for (const auto& buffers : dying) {
    for (const auto& [buffer, branch] : buffers) binding.offsets[buffer] += starts[branch];
  }
}

}  // namespace

Sizes sizes_of(const Plan& plan, std::span<const Tensor> inputs) {
  Sizes sizes(plan.size_names.size());
  std::vector<const Port*> sources(sizes.size());
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Port& port = plan.inputs[i];
    if (inputs[i].count() > ir::kLargestCount) {
      fail(ErrorKind::Unsupported, "input {} has {} elements, and the most is {}; send a smaller batch",
           quote(port.name), inputs[i].count(), ir::kLargestCount);
    }
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const ir::Atom* size = port.shape[axis].as_atom();
      if (size == nullptr) continue;
      if (sources[size->id] != nullptr && sizes[size->id] != inputs[i].shape[axis]) {
        fail(ErrorKind::InvalidInput, "input {}: expected {}={} on axis {}, as in input {}, got {}", quote(port.name),
             plan.size_names[size->id], sizes[size->id], axis, quote(sources[size->id]->name), format_type(inputs[i]));
      }
      sizes[size->id] = inputs[i].shape[axis];
      sources[size->id] = &port;
    }
  }
  if (plan.batching.kind == Batching::Kind::Stacked) sizes.back() = 1;
  return sizes;
}

Binding bind(const Plan& plan, Sizes sizes) {
  check_sizes(plan, sizes);
  Binding binding{.sizes = std::move(sizes), .offsets = std::vector<size_t>(plan.buffers.size())};
  std::vector<size_t> bytes(plan.buffers.size());
  for (BufferId id = 0; id < std::ssize(bytes); ++id) bytes[id] = aligned_size(plan.bytes_of(id, binding.sizes));
  size_t end = 0;
  const auto append = [&](size_t room) { return std::exchange(end, end + room); };
  for (const Port& port : plan.inputs) binding.offsets[port.buffer] = append(bytes[port.buffer]);
  if (plan.random_key) binding.offsets[*plan.random_key] = append(bytes[*plan.random_key]);
  binding.status_offset = append(aligned_size(sizeof(Status)));
  for (const Port& port : plan.outputs) {
    binding.output_shapes.push_back(evaluate(port.shape, binding.sizes));
    binding.offsets[port.buffer] = append(bytes[port.buffer]);
  }
  binding.outputs_end = end;
  const std::vector<double> work = estimate_work(plan, binding.sizes, bytes);
  binding.microseconds = std::reduce(work.begin(), work.end());
  binding.branches.resize(plan.steps.size());
  place_intermediates(plan, bytes, binding);

  std::vector<uint8_t> branches = assign_branches(plan, work);
  if (branches == binding.branches) return binding;
  Binding branched = binding;
  branched.branches = std::move(branches);
  place_intermediates(plan, bytes, branched);
  // Overlap may make the arena half as large again, or fill a page.
  const size_t most_bytes =
      std::max(binding.arena_bytes + binding.arena_bytes / 2, in_whole_pages(binding.arena_bytes));
  return branched.arena_bytes <= most_bytes ? branched : binding;
}

size_t status_bytes(const Plan& plan) {
  if (plan.may_overflow) return sizeof(Status);
  return plan.checks.empty() ? 0 : offsetof(Status, has_overflowed);
}

Overflow::Overflow(const Status& found)
    : Error(ErrorKind::InvalidInput,
            "a value overflowed float16, vanished in it or was not finite, and a request on a stream cannot run again "
            "by itself; the model now keeps such values in float32, so send the request again"),
      status(found) {}

void throw_if_failed(std::span<const ir::IndexCheck> checks, const Sizes& sizes, const Status& status) {
  // First, since it may be what put an index out of range.
  if (status.saw_non_finite != 0 || std::ranges::any_of(status.ranges, &Status::Range::misses_float16))
    throw Overflow(status);
  if (status.failed_check == 0) return;
  const ir::IndexCheck& check = checks[status.failed_check - 1];
  if (!check.message.empty()) {
    const ir::Requirement broken{.message = check.message, .values = {status.index}};
    fail(ErrorKind::InvalidInput, "{}: {}", check.origin,
         broken.explain([](const ir::Expr& e) { return to_string(e); }));
  }
  const int64_t extent = evaluate(check.extent, sizes);
  fail(ErrorKind::InvalidInput, "index {} in \"{}\" is out of range: {} has {} entries to choose from, 0 to {}",
       status.index, check.source, check.origin, extent, extent - 1);
}

}  // namespace lw::plan
