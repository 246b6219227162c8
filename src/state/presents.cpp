#include "state/presents.h"

#include <algorithm>

#include "base/values.h"
#include "state/step.h"
#include "state/supplies.h"

namespace lw::state {
namespace {

// A program that reads its presents gains nothing by pages, and pays for a copy each way.
constexpr int kMostUnusedStarts = 4;

// The presents of one run. Safe from any thread.
class Presents {
 public:
  Presents(std::shared_ptr<const Layout> layout, std::shared_ptr<PageStore> pages, State state)
      : layout(std::move(layout)), pages_(std::move(pages)), state_(std::move(state)) {}

  // Nothing once they have addresses, since the caller may have written there. The first to go on appends in place,
  // past the tokens that these have.
  std::optional<State> go_on() {
    const std::lock_guard lock(mutex_);
    std::optional<State> next = state_;
    if (next && std::exchange(has_gone_on_, true)) next->caches[kAppended].share();
    return next;
  }

  const Tensor& dense(size_t index) {
    const std::lock_guard lock(mutex_);
    if (const std::optional<State>& state = state_)
      pages_->with_lease([&](Lease& lease) { dense_ = Cache(state->caches[kAppended]).tensors(lease); });
    state_.reset();
    return dense_[index];
  }

  const std::shared_ptr<const Layout> layout;

 private:
  const std::shared_ptr<PageStore> pages_;
  std::mutex mutex_;  // guards what follows
  std::optional<State> state_;
  std::vector<Tensor> dense_;
  bool has_gone_on_ = false;
};

// As a tensor's owner.
struct Present {
  void operator()(const void* /*data*/) const {}

  std::shared_ptr<Presents> all;
  size_t index = 0;
};

const Present* present_in(const Tensor& tensor) {
  return tensor.data == nullptr ? std::get_deleter<Present>(tensor.owner) : nullptr;
}

// A request, with its past apart.
struct Parted {
  NamedRequest rest;
  std::vector<NamedTensor> past;  // in the layout's order
};

std::optional<Parted> part(const NamedRequest& named, const Signature& signature, const Layout& layout) {
  Parted parted{named};
  const auto take = [](std::vector<NamedTensor>& tensors, std::string_view name) {
    const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
    const NamedTensor taken = found == tensors.end() ? NamedTensor() : *found;
    if (found != tensors.end()) tensors.erase(found);
    return taken;
  };
  const auto tokens =
      std::ranges::find(named.inputs, signature.inputs[layout.tokens.value_or(0)].name, &NamedTensor::name);
  if (tokens == named.inputs.end() || tokens->tensor->shape.size() < 2) return std::nullopt;
  const int64_t fresh = tokens->tensor->shape[1];
  int64_t length = -1;
  for (const StateTensor& tensor : layout.caches[kAppended].tensors) {
    const Tensor* past = parted.past.emplace_back(take(parted.rest.inputs, signature.inputs[tensor.input].name)).tensor;
    if (past == nullptr || past->shape.size() != tensor.token_shape.size()) return std::nullopt;
    if (length < 0) length = past->shape[tensor.axis];
    if (past->dtype != tensor.dtype || past->shape != tensor.shape_with(length)) return std::nullopt;
    // A binding offers the last run's outputs, which are too short.
    const Tensor* target = take(parted.rest.outputs, signature.outputs[tensor.output.value_or(0)].name).tensor;
    if (target != nullptr && (!named.reallocate_outputs || target->shape == tensor.shape_with(length + fresh)))
      return std::nullopt;
  }
  const auto lacks_address = [](const NamedTensor& one) { return present_in(*one.tensor) != nullptr; };
  const bool suits = fresh > 0 && tokens->tensor->shape[0] == 1 &&
                     std::ranges::none_of(parted.rest.inputs, lacks_address) &&
                     std::ranges::none_of(parted.rest.outputs, lacks_address);
  return suits ? std::optional(std::move(parted)) : std::nullopt;
}

// The run whose presents these all are, each in its own place.
Presents* source_of(std::span<const NamedTensor> past, const Layout& layout) {
  const Present* first = present_in(*past[0].tensor);
  for (size_t i = 0; first != nullptr && i < past.size(); ++i) {
    const Present* present = present_in(*past[i].tensor);
    if (present == nullptr || present->all != first->all || present->index != i) return nullptr;
  }
  return first != nullptr && first->all->layout.get() == &layout ? first->all.get() : nullptr;
}

// Leaves out the mask and the positions, unless one differs from what a session would supply.
bool drop_supplied(Request& request, const Signature& signature, const Layout& layout, int64_t past, Lease& lease) {
  const Lengths<int64_t> lengths{past, request.inputs[layout.tokens.value_or(0)].shape[1], 0, past};
  for (size_t input = 0; input < layout.supplies.size(); ++input) {
    if (layout.supplies[input] == Supply::None) continue;
    Tensor given = std::exchange(request.inputs[input], absent_value());
    const Tensor usual = supplied_tensor(layout.supplies[input], signature.inputs[input], lengths);
    if (given.dtype != usual.dtype || given.shape != usual.shape) return false;
    if (given.memory == Memory::Device) {
      const Tensor on_device = std::exchange(given, Tensor::allocate(usual.dtype, usual.shape));
      lease.copy({given.data, on_device.data, given.bytes()});
      lease.wait();
    }
    if (std::memcmp(given.data, usual.data, usual.bytes()) != 0) return false;
  }
  return true;
}

}  // namespace

const Tensor& with_address(const Tensor& tensor) {
  const Present* present = present_in(tensor);
  return present == nullptr ? tensor : present->all->dense(present->index);
}

std::unique_ptr<FeedbackRuns> FeedbackRuns::of(const std::shared_ptr<const Model>& model, StatefulModels& stateful) {
  const model::Instance& instance = model->instance();
  // The two ways differ in their last bits, and earlier requests decide between them.
  if (!instance.model->engine.device->traits().runs_plans || instance.options.deterministic) return nullptr;
  const Layout layout(model->signature(), {});
  const bool only_appends = layout.tokens && layout.whole.empty() && layout.caches[kEncoded].tensors.empty();
  return only_appends ? std::make_unique<FeedbackRuns>(stateful.open(model, {})) : nullptr;
}

// Plans for pages take a while to compile, so none is made until a past comes that Laneway has allocated.
bool FeedbackRuns::is_worth_paging(std::span<const NamedTensor> past) {
  const auto is_ours = [](const NamedTensor& one) { return one.tensor->owner && one.tensor->memory == Memory::Device; };
  const bool may_go_on = past[0].tensor->count() == 0 ? has_been_fed_back_.load() : std::ranges::all_of(past, is_ours);
  if (!may_go_on || unused_starts_ >= kMostUnusedStarts) return false;
  return unused_starts_++ < kMostUnusedStarts;
}

std::optional<FeedbackRuns::Outputs> FeedbackRuns::run(const NamedRequest& named) {
  const Layout& layout = shared_->layout;
  const Signature& signature = shared_->compiled().signature;
  std::optional<Parted> parted = part(named, signature, layout);
  if (!parted) return std::nullopt;
  const std::vector<StateTensor>& tensors = layout.caches[kAppended].tensors;
  const int64_t length = parted->past[0].tensor->shape[tensors[0].axis];
  Presents* const source = source_of(parted->past, layout);
  const std::optional<State> before = source != nullptr ? source->go_on() : std::nullopt;
  if (!before && !is_worth_paging(parted->past)) return std::nullopt;
  if (!before && length > 0) {
    for (const auto& [name, tensor] : parted->past) parted->rest.inputs.push_back({name, &with_address(*tensor)});
  }

  const std::shared_ptr<PageStore>& pages = shared_->compiled().engine.pages;
  State after(layout);
  std::optional<Outputs> outputs;
  try {
    const Request whole = shared_->model->request_of(parted->rest, &layout.may_be_absent);
    pages->with_lease([&](Lease& lease) {
      Request request = whole;
      after = before.value_or(State(layout));
      if (drop_supplied(request, signature, layout, length, lease))
        outputs = Step(*shared_, after, lease, named.patience, true).run_if_paged(std::move(request));
    });
  } catch (const Error& error) {
    // The plain run names the fault in the caller's terms.
    if (error.kind() != ErrorKind::InvalidInput) throw;
  }
  if (!outputs) return std::nullopt;
  if (before) {
    has_been_fed_back_ = true;
    unused_starts_ = 0;
  }
  const int64_t total = after.position();
  const auto all = std::make_shared<Presents>(shared_->shared_layout, pages, std::move(after));
  for (size_t i = 0; i < tensors.size(); ++i) {
    (*outputs)[tensors[i].output.value_or(0)] =
        Tensor{tensors[i].dtype, tensors[i].shape_with(total), nullptr, {all.get(), Present{all, i}}, Memory::Device};
  }
  return outputs;
}

}  // namespace lw::state
