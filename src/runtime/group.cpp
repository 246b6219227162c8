#include "runtime/group.h"

#include <algorithm>
#include <numeric>

#include "cuda/whereabouts.h"

namespace lw {
namespace {

std::vector<RuntimeGroup::Member> open_members(RuntimeOptions options) {
  std::vector<int> gpus{options.device.ordinal};
  if (options.device.kind == DeviceChoice::Kind::SeveralCuda) {
    gpus = options.device.ordinals;
    if (gpus.empty()) {
      gpus.resize(std::max(cuda::count_gpus(), 1));
      std::iota(gpus.begin(), gpus.end(), 0);
    }
    options.device.kind = DeviceChoice::Kind::Cuda;
  }
  std::vector<RuntimeGroup::Member> members;
  for (const int gpu : gpus) {
    options.device.ordinal = gpu;
    members.push_back({gpu, std::make_unique<const Runtime>(options)});
  }
  return members;
}

void require_one_gpu(size_t gpus) {
  if (gpus == 1) return;
  fail(ErrorKind::Unsupported,
       "a pipeline or a generator stays on one GPU; make a runtime for each GPU, and one on each");
}

// Of the queue's percentiles, only the worst device's are known.
void add_stats_of(const laneway_stats& other, laneway_stats& sum) {
  using Stats = laneway_stats;
  const double own_requests = sum.mean_batch_size * static_cast<double>(sum.batches);
  const double other_requests = other.mean_batch_size * static_cast<double>(other.batches);
  for (const auto count : {&Stats::memory_budget, &Stats::device_bytes,  &Stats::peak_device_bytes,
                           &Stats::weight_bytes,  &Stats::arena_bytes,   &Stats::tuning_bytes,
                           &Stats::tensor_bytes,  &Stats::reserve_bytes, &Stats::reserve_used_bytes,
                           &Stats::pinned_budget, &Stats::pinned_bytes,  &Stats::lanes,
                           &Stats::queued,        &Stats::running,       &Stats::succeeded,
                           &Stats::failed,        &Stats::cancelled,     &Stats::expired,
                           &Stats::split,         &Stats::batches,       &Stats::variants_compiled,
                           &Stats::shapes_tuned,  &Stats::graphs}) {
    sum.*count += other.*count;
  }
  std::ranges::transform(sum.batch_sizes, other.batch_sizes, std::begin(sum.batch_sizes), std::plus());
  for (const auto time : {&Stats::queue_seconds_p50, &Stats::queue_seconds_p99, &Stats::queue_seconds_max}) {
    sum.*time = std::max(sum.*time, other.*time);
  }
  if (other.batches == 0) return;
  const double requests = own_requests + other_requests;
  sum.mean_batch_size = requests / static_cast<double>(sum.batches);
  sum.queue_seconds_mean =
      (sum.queue_seconds_mean * own_requests + other.queue_seconds_mean * other_requests) / requests;
}

}  // namespace

std::optional<size_t> Router::holder_of(const NamedRequest& named) const {
  std::optional<size_t> holder;
  for (const std::vector<NamedTensor>* tensors : {&named.inputs, &named.outputs}) {
    for (const auto& [name, tensor] : *tensors) {
      const std::optional<int> gpu =
          is_flat(tensor->dtype) && tensor->count() > 0 ? gpu_holding(tensor->data) : std::nullopt;
      if (!gpu) continue;
      const auto member = static_cast<size_t>(std::ranges::find(members, *gpu, &Member::gpu) - members.begin());
      if (member == members.size()) {
        fail(ErrorKind::WrongContext, "{} is on cuda:{}, which is none of this runtime's GPUs", quote(name), *gpu);
      }
      if (holder.value_or(member) != member) {
        fail(ErrorKind::WrongContext, "{} is on cuda:{}, and another tensor of the request is on cuda:{}", quote(name),
             *gpu, members[*holder].gpu);
      }
      holder = member;
    }
  }
  return holder;
}

size_t Router::choose(const NamedRequest& named) const {
  if (const std::optional<size_t> holder = holder_of(named)) return *holder;
  std::pair<size_t, size_t> least{SIZE_MAX, 0};
  for (size_t i = 0; i < members.size(); ++i) least = std::min(least, {members[i].in_flight(), i});
  return least.second;
}

ModelGroup::ModelGroup(Copies copies, std::shared_ptr<const Router> router)
    : copies_(std::move(copies)),
      router_(std::move(router)),
      feedback_runs_(router_ ? nullptr : state::FeedbackRuns::of(copies_[0], sessions_->models)) {}

void ModelGroup::warm(std::span<const NamedShape> shapes, size_t callers) const {
  for (const auto& copy : copies_) copy->warm(shapes, callers);
}

std::unique_ptr<state::Session> ModelGroup::open_session(const std::vector<state::NamedPair>& pairs) const {
  return std::make_unique<state::Session>(sessions_->models.open(copies_[sessions_->opened++ % copies_.size()], pairs));
}

const std::shared_ptr<const Model>& ModelGroup::only_copy() const {
  require_one_gpu(copies_.size());
  return copies_[0];
}

RuntimeGroup::RuntimeGroup(const RuntimeOptions& options) : RuntimeGroup(open_members(options), cuda::gpu_holding) {}

RuntimeGroup::RuntimeGroup(std::vector<Member> members, decltype(Router::gpu_holding) gpu_holding)
    : members_(std::move(members)), device_name_(members_.at(0).runtime->device_name()) {
  if (members_.size() == 1) return;
  Router router{.gpu_holding = std::move(gpu_holding)};
  for (const auto& [gpu, runtime] : members_) {
    if (!router.members.empty()) device_name_ += text(",{}", gpu);
    router.members.push_back({gpu, runtime->in_flight_gauge()});
  }
  router_ = std::make_shared<const Router>(std::move(router));
}

ModelGroup RuntimeGroup::load(const onnx::Model& file, const ModelOptions& options) const {
  ModelGroup::Copies copies;
  copies.reserve(members_.size());
  const auto random_keys = std::make_shared<RandomKeys>(options.seed);
  for (const Member& member : members_) copies.push_back(member.runtime->load(file, options, random_keys));
  return ModelGroup(std::move(copies), router_);
}

ModelGroup RuntimeGroup::join(std::vector<pipeline::NamedWire> outputs) const {
  require_one_gpu(members_.size());
  ModelGroup::Copies lone;
  lone.push_back(members_[0].runtime->join(std::move(outputs)));
  return ModelGroup(std::move(lone));
}

void RuntimeGroup::set_memory_budget(size_t bytes) const {
  const size_t before = members_[0].runtime->stats().memory_budget;
  size_t changed = 0;
  try {
    for (; changed < members_.size(); ++changed) members_[changed].runtime->set_memory_budget(bytes);
  } catch (const Error&) {
    while (changed > 0) members_[--changed].runtime->set_memory_budget(before);
    throw;
  }
}

void RuntimeGroup::trim() const {
  for (const Member& member : members_) member.runtime->trim();
}

void RuntimeGroup::synchronise() const {
  for (const Member& member : members_) member.runtime->synchronise();
}

laneway_stats RuntimeGroup::stats() const {
  laneway_stats sum = members_[0].runtime->stats();
  for (const Member& member : std::span(members_).subspan(1)) add_stats_of(member.runtime->stats(), sum);
  return sum;
}

}  // namespace lw
