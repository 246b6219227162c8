#include "state/session.h"

#include <algorithm>
#include <deque>

#include "state/step.h"

namespace lw::state {

StatefulModel::StatefulModel(std::shared_ptr<const Model> loaded, std::span<const NamedPair> named)
    : model(std::move(loaded)),
      shared_layout(std::make_shared<const Layout>(model->signature(), named)),
      plans(compiled(), layout) {
  if (layout.has_state()) return;
  fail(ErrorKind::InvalidArgument,
       "{} has no input and output whose names make them state, as past_key_values.0.key and present.0.key do; name "
       "the pairs, or export it with its past",
       compiled().name);
}

int64_t StatefulModel::capacity_for(CacheId cache, int64_t tokens) {
  // Room costs little, and each capacity has graphs of its own.
  constexpr int64_t kLeast = 256;
  constexpr int64_t kFactor = 4;
  constexpr int64_t kRunsToForget = 1024;
  int64_t needed = kLeast;
  while (needed < tokens) needed *= kFactor;
  const std::lock_guard lock(mutex_);
  Capacity& capacity = capacities_.at(cache);
  if (needed >= capacity.tokens || ++capacity.runs_since_needed > kRunsToForget) capacity = {needed};
  return capacity.tokens;
}

std::shared_ptr<StatefulModel> StatefulModels::open(const std::shared_ptr<const Model>& model,
                                                    const std::vector<NamedPair>& named) {
  const std::lock_guard lock(mutex_);
  auto key = std::pair(model.get(), named);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_.emplace(std::move(key), std::make_shared<StatefulModel>(model, named)).first->second;
}

std::vector<std::optional<Tensor>> Session::run(const NamedRequest& named, bool gives_outputs) {
  const Layout& layout = shared_->layout;
  const Request request = shared_->model->request_of(named, &layout.may_be_absent);
  for (size_t output = 0; output < request.outputs.size(); ++output) {
    if (!layout.is_state[output] || !request.outputs[output]) continue;
    fail(ErrorKind::InvalidInput, "output {} is state, which stays in the session",
         quote(shared_->compiled().signature.outputs[output].name));
  }
  std::vector<std::optional<Tensor>> outputs;
  const std::lock_guard lock(mutex_);
  pages().with_lease([&](Lease& lease) {
    State next = state_;
    outputs = Step(*shared_, next, lease, named.patience, gives_outputs).run(request);
    state_ = std::move(next);
  });
  return outputs;
}

void Session::run_together(std::span<Run> runs) {
  StatefulModel& shared = *runs[0].session->shared_;
  runs[0].session->pages().with_lease([&](Lease& lease) {
    std::deque<State> states;
    std::deque<Step> steps;
    std::vector<Scheduler::Errand> errands(runs.size());
    const auto attempt = [](const auto& part) {
      try {
        part();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that run gets no outputs
      }
    };
    for (size_t i = 0; i < runs.size(); ++i) {
      const NamedRequest& named = runs[i].request;
      Step& step =
          steps.emplace_back(shared, states.emplace_back(runs[i].session->state_), lease, named.patience, true);
      attempt([&] { errands[i] = step.start(shared.model->request_of(named, &shared.layout.may_be_absent)); });
    }
    attempt([&] { shared.compiled().engine.scheduler->run_together(errands); });
    for (size_t i = 0; i < runs.size(); ++i) {
      if (errands[i].has_succeeded) attempt([&] { runs[i].outputs = steps[i].finish(); });
      if (runs[i].outputs) runs[i].session->state_ = std::move(states[i]);
    }
  });
}

bool Session::is_paged() const {
  const std::lock_guard lock(mutex_);
  return state_.is_paged;
}

int64_t Session::length() const {
  const std::lock_guard lock(mutex_);
  return state_.position();
}

void Session::rewind(int64_t length) {
  const Layout& layout = shared_->layout;
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(layout.whole, [](const StateTensor& tensor) { return tensor.output.has_value(); }) ||
      state_.dropped > 0 || !state_.caches[kAppended].can_be_paged()) {
    fail(ErrorKind::Unsupported, "{} replaces its state, so a session cannot be rewound; fork it beforehand instead",
         shared_->compiled().name);
  }
  if (length < 0 || length > state_.position())
    fail(ErrorKind::InvalidArgument, "cannot rewind to {} tokens: the session has {}", length, state_.position());
  pages().with_lease([&](Lease& lease) {
    State next = state_;
    next.caches[kAppended].truncate(lease, length);
    // A model's first run makes them anew.
    const std::vector<StateTensor>& encoded = layout.caches[kEncoded].tensors;
    if (length == 0 && !encoded.empty() && encoded[0].output) next.caches[kEncoded].truncate(lease, 0);
    state_ = std::move(next);
  });
}

void Session::reset() {
  State empty(shared_->layout);
  const std::lock_guard lock(mutex_);
  state_ = std::move(empty);
}

std::unique_ptr<Session> Session::fork() {
  auto other = std::make_unique<Session>(shared_);
  const std::lock_guard lock(mutex_);
  for (Cache& cache : state_.caches) cache.share();
  other->state_ = state_;
  return other;
}

}  // namespace lw::state
