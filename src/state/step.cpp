#include "state/step.h"

#include <algorithm>

#include "base/values.h"
#include "model/requests.h"
#include "state/supplies.h"

namespace lw::state {
namespace {

// A batch of this many tokens is about as long as a few steps of those who wait beside it.
constexpr int64_t kChunkTokens = 256;

// Prompts that arrive together would share the GPU evenly with those who wait for one token. So they take turns, in
// batches that still fill the card.
constexpr int64_t kLeastPromptTokens = 17;
constexpr int64_t kMostPromptsInBatch = 4;
constexpr int kMostPromptBatches = 2;

bool is_absent(const Tensor& input) { return input.dtype == DType::Optional; }

bool is_all_ones(const Tensor& mask) {
  return mask.memory != Memory::Device && std::ranges::all_of(to_doubles(mask), [](double x) { return x == 1; });
}

[[noreturn]] void refuse_missing(const TensorInfo& input) {
  fail(ErrorKind::InvalidInput, "input {} is missing: a session's first run must give it, as {}", quote(input.name),
       format_type(input));
}

// All the axes before `axis` have one entry.
Tensor tokens_of(Tensor tensor, size_t axis, int64_t first, int64_t count) {
  tensor.data = static_cast<std::byte*>(tensor.data) + tensor.bytes() / tensor.shape[axis] * first;
  tensor.shape[axis] = count;
  return tensor;
}

}  // namespace

Step::Step(StatefulModel& shared, State& state, Lease& lease, const Patience& patience, bool gives_outputs)
    : shared_(shared),
      layout_(shared.layout),
      signature_(shared.compiled().signature),
      state_(state),
      lease_(lease),
      patience_(patience),
      gives_outputs_(gives_outputs) {
  if (patience.timeout) cancellation_.deadline = Clock::now() + *patience.timeout;
  if (patience.should_cancel) cancellation_.should_cancel = &patience.should_cancel;
}

std::optional<Step::Choice> Step::prepare(Request& request) {
  if (layout_.tokens && request.inputs[*layout_.tokens].shape[0] != 1) {
    fail(ErrorKind::InvalidInput, "input {}: a session holds one sequence, got {}; open a session for each",
         quote(signature_.inputs[*layout_.tokens].name), format_type(request.inputs[*layout_.tokens]));
  }
  take_given_caches(request.inputs);
  exchange_whole_state(request.inputs);
  return choose(request, !gives_outputs_);
}

Scheduler::Errand Step::start(Request request) {
  const std::optional<Choice> choice = prepare(request);
  return choice ? start_paged(std::move(request), *choice) : Scheduler::Errand();
}

Step::Outputs Step::run(Request request) {
  const std::optional<Choice> choice = prepare(request);
  state_.is_paged = choice.has_value();
  return choice ? run_chosen(std::move(request), *choice) : run_whole(std::move(request));
}

std::optional<Step::Outputs> Step::run_if_paged(Request request) {
  const std::optional<Choice> choice = prepare(request);
  return choice ? std::optional(run_chosen(std::move(request), *choice)) : std::nullopt;
}

Step::Outputs Step::run_chosen(Request request, const Choice& choice) {
  if (choice.plan->causal_size && fresh_tokens(request) > kChunkTokens) {
    const State before = state_;
    if (std::optional<Outputs> outputs = run_in_chunks(request, choice)) return *std::move(outputs);
    state_ = before;
  }
  return run_paged(std::move(request), choice);
}

int64_t Step::fresh_tokens(const Request& request) const {
  return layout_.tokens ? request.inputs[*layout_.tokens].shape[1] : 0;
}

Patience Step::patience_left() const {
  if (!patience_.timeout) return patience_;
  return {std::max(cancellation_.deadline - Clock::now(), Clock::duration::zero()), patience_.should_cancel};
}

Page Step::copy_of(const Tensor& given) {
  Page page = lease_.allocate(given.dtype, given.shape);
  lease_.copy({lease_.tensor_of(page).data, given.data, given.bytes()});
  lease_.wait();
  return page;
}

void Step::take_given_caches(std::vector<Tensor>& inputs) {
  for (const CacheId cache : {kAppended, kEncoded}) {
    const std::vector<StateTensor>& tensors = layout_.caches.at(cache).tensors;
    const auto is_given = [&](const StateTensor& tensor) { return !is_absent(inputs[tensor.input]); };
    const auto given = std::ranges::find_if(tensors, is_given);
    if (given == tensors.end()) {
      if (!tensors.empty() && !tensors[0].output && state_.caches.at(cache).tokens() == 0)
        refuse_missing(signature_.inputs[tensors[0].input]);
      continue;
    }
    if (const auto missing = std::ranges::find_if_not(tensors, is_given); missing != tensors.end()) {
      fail(ErrorKind::InvalidInput, "input {} is missing: give all of a past or none, and {} is given",
           quote(signature_.inputs[missing->input].name), quote(signature_.inputs[given->input].name));
    }
    std::vector<Page> copies;
    copies.reserve(tensors.size());
    for (const StateTensor& tensor : tensors)
      copies.push_back(copy_of(std::exchange(inputs[tensor.input], absent_value())));
    state_.caches.at(cache).replace(std::move(copies));
    if (cache == kAppended) state_.dropped = 0;
  }
}

void Step::exchange_whole_state(std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < layout_.whole.size(); ++i) {
    const StateTensor& tensor = layout_.whole[i];
    Tensor& input = inputs[tensor.input];
    Page& page = state_.whole[i];
    const bool is_supplied = layout_.supplies[tensor.input] != Supply::None;
    if (is_supplied && !is_absent(input) && is_all_ones(input)) {
      input = absent_value();
      page.reset();
    } else if (!is_absent(input)) {
      if (!tensor.output) page = copy_of(input);
    } else if (page) {
      input = lease_.tensor_of(page);
    } else if (!is_supplied) {
      input = first_state(tensor, inputs);
    }
  }
}

// Zeros. A free size is that of its name in another input, or else the only one, and then a batch of one.
Tensor Step::first_state(const StateTensor& tensor, std::span<const Tensor> inputs) const {
  const TensorInfo& declared = signature_.inputs[tensor.input];
  Shape shape = declared.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (size_t other = 0; shape[axis] < 0 && !declared.dim_names[axis].empty() && other < signature_.inputs.size();
         ++other) {
      const std::vector<std::string>& names = signature_.inputs[other].dim_names;
      const auto named = std::ranges::find(names, declared.dim_names[axis]);
      if (named != names.end() && is_flat(inputs[other].dtype))
        shape[axis] = inputs[other].shape[named - names.begin()];
    }
    if (shape[axis] < 0 && std::ranges::count(declared.shape, -1) == 1) shape[axis] = 1;
  }
  if (!tensor.output || !declared.has_shape || std::ranges::count(shape, -1) > 0) refuse_missing(declared);
  return model::zeros_like({tensor.dtype, shape});
}

std::optional<Step::Choice> Step::choose(const Request& request, bool keeps_tokens_free) const {
  if (state_.dropped > 0 || !std::ranges::all_of(state_.caches, &Cache::can_be_paged) ||
      model::overwrites_an_input(request))
    return std::nullopt;
  const int64_t past = state_.caches[kAppended].tokens();
  std::optional<StepShape> shape = shared_.plans.shape_of(request.inputs, {past, state_.caches[kEncoded].tokens()},
                                                          gives_outputs_, keeps_tokens_free);
  std::shared_ptr<const PagedPlan> plan = shape ? shared_.plans.plan_for(*shape) : nullptr;
  if (!shape || !plan) return std::nullopt;
  std::vector<int64_t> sizes = plan->sizes_for(*shape).value_or(std::vector<int64_t>());
  if (const std::optional<int64_t> most = plan->exceeded_limit(sizes)) {
    fail(ErrorKind::InvalidInput,
         "the session has {} tokens, and {} more would pass the longest position of {}, which takes {} in all; rewind "
         "or reset it",
         past, fresh_tokens(request), shared_.compiled().name, *most);
  }
  if (!plan->is_paged()) return std::nullopt;
  plan->check(sizes);
  return Choice{std::move(plan), *std::move(shape), std::move(sizes)};
}

void Step::place_outputs(Request& request, const Choice& choice) const {
  const PagedPlan& plan = *choice.plan;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const TensorInfo& declared = signature_.outputs[plan.outputs[i]];
    const Shape shape = evaluate(plan.output_shapes[i], choice.sizes);
    std::optional<Tensor>& output = request.outputs[plan.outputs[i]];
    if (output && request.reallocates_outputs && output->shape != shape) output.reset();
    if (output) check_output(*output, declared.name, declared.dtype, shape);
    const Memory memory = layout_.is_state[plan.outputs[i]] ? Memory::Device : request.output_memory;
    if (!output) output = lease_.device().allocate(memory, declared.dtype, shape);
  }
}

// Nothing unless each chunk takes a plan that is causal, and the first takes that of the whole.
std::optional<Step::Outputs> Step::run_in_chunks(Request request, const Choice& whole) {
  const PagedPlan& plan = *whole.plan;
  const ir::Expr size = ir::Expr::size(plan.causal_size.value_or(0));
  const int64_t tokens = fresh_tokens(request);
  const bool has_past = state_.position() > 0;
  place_outputs(request, whole);
  for (int64_t first = 0; first < tokens; first += kChunkTokens) {
    const int64_t count = std::min(kChunkTokens, tokens - first);
    Request chunk = request;
    for (size_t input = 0; input < chunk.inputs.size(); ++input) {
      const auto dims =
          whole.shape.kind.inputs[input].value_or(onnx::ValueType()).shape.value_or(std::vector<onnx::Dim>());
      const auto axis = std::ranges::find(dims, onnx::Dim{plan.causal_symbol, true});
      if (axis != dims.end()) chunk.inputs[input] = tokens_of(chunk.inputs[input], axis - dims.begin(), first, count);
    }
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      const auto axis = std::ranges::find(plan.output_shapes[i], size);
      std::optional<Tensor>& output = chunk.outputs[plan.outputs[i]];
      if (output && axis != plan.output_shapes[i].end())
        output = tokens_of(*output, axis - plan.output_shapes[i].begin(), first, count);
    }
    const std::optional<Choice> choice = choose(chunk, true);
    if (!choice || !choice->plan->causal_size || ((has_past || first == 0) && choice->plan != whole.plan))
      return std::nullopt;
    if (first > 0) cancellation_.throw_if_due(shared_.compiled().name);
    run_paged(std::move(chunk), *choice);
  }
  return std::move(request.outputs);
}

Scheduler::Errand Step::start_paged(Request request, const Choice& choice) {
  const PagedPlan& plan = *choice.plan;
  const model::LoadedStage& stage = plan.stage();
  const bool is_prompt = fresh_tokens(request) >= kLeastPromptTokens;
  place_outputs(request, choice);
  Request paged;
  for (const CacheId id : {kAppended, kEncoded}) {
    Cache& cache = state_.caches.at(id);
    if (cache.tokens() > 0) paged.inputs.push_back(cache.table(lease_, shared_.capacity_for(id, cache.tokens())));
  }
  for (const size_t input : plan.inputs) paged.inputs.push_back(request.inputs[input]);
  for (const size_t output : plan.outputs) paged.outputs.push_back(request.outputs[output]);
  entries_.clear();
  for (const CacheId id : {kAppended, kEncoded}) {
    const std::optional<ir::Expr>& growth = plan.growth.at(id);
    if (!growth) continue;
    Cache& cache = state_.caches.at(id);
    paged.outputs.emplace_back(
        entries_.emplace_back(&cache, cache.room_for(lease_, evaluate(*growth, choice.sizes))).second);
  }
  outputs_ = std::move(request.outputs);
  QueueOptions options = shared_.model->instance().options;
  if (is_prompt) {
    options.most_running = kMostPromptBatches;
    options.max_batch = std::min(options.max_batch, kMostPromptsInBatch);
  }
  return {stage.queue(options), std::move(paged)};
}

Step::Outputs Step::finish() {
  for (const auto& [cache, written] : entries_) cache->append(lease_, written);
  keep_state(outputs_, 0);
  return std::move(outputs_);
}

Step::Outputs Step::run_paged(Request request, const Choice& choice) {
  Scheduler::Errand errand = start_paged(std::move(request), choice);
  shared_.compiled().engine.scheduler->run(errand.queue, std::move(errand.request), patience_left());
  return finish();
}

void Step::supply_inputs(Request& request) {
  for (const CacheId id : {kAppended, kEncoded}) {
    const std::vector<Tensor> tensors = state_.caches.at(id).tensors(lease_);
    for (size_t i = 0; i < tensors.size(); ++i) request.inputs[layout_.caches.at(id).tensors[i].input] = tensors[i];
  }
  const int64_t encoded =
      layout_.encoder_state ? request.inputs[*layout_.encoder_state].shape[1] : state_.caches[kEncoded].tokens();
  const Lengths<int64_t> lengths{state_.caches[kAppended].tokens(), fresh_tokens(request), encoded, state_.position()};
  for (size_t input = 0; input < layout_.supplies.size(); ++input) {
    if (layout_.supplies[input] != Supply::None && is_absent(request.inputs[input]))
      request.inputs[input] = supplied_tensor(layout_.supplies[input], signature_.inputs[input], lengths);
  }
}

// In the shapes that it most likely has. A result of another shape is allocated by the run.
void Step::offer_memory_for_state(Request& request) const {
  const auto offer = [&](const StateTensor& tensor, std::optional<int64_t> growth) {
    if (!tensor.output) return;
    Shape shape = request.inputs[tensor.input].shape;
    if (growth) shape[tensor.axis] += *growth;
    request.outputs[*tensor.output] = lease_.device().allocate(Memory::Device, tensor.dtype, shape);
  };
  for (const StateTensor& tensor : layout_.whole) offer(tensor, std::nullopt);
  for (const StateTensor& tensor : layout_.caches[kAppended].tensors)
    offer(tensor, std::max<int64_t>(fresh_tokens(request), 1));
  request.reallocates_outputs = true;
}

Step::Outputs Step::run_whole(Request request) {
  const Outputs given = request.reallocates_outputs ? Outputs() : request.outputs;
  const int64_t fresh = fresh_tokens(request);
  supply_inputs(request);
  if (lease_.device().traits().runs_plans) offer_memory_for_state(request);
  Outputs outputs;
  try {
    outputs = shared_.model->run(std::move(request), patience_left()).outputs;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidInput || !layout_.tokens) throw;
    fail(error.kind(), "at positions {} to {} of the session: {}", state_.position(), state_.position() + fresh - 1,
         error.what());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const std::optional<Tensor>& wanted = given[i];
    const std::optional<Tensor>& result = outputs[i];
    if (wanted && result) check_output(*wanted, signature_.outputs[i].name, result->dtype, result->shape);
  }
  keep_state(outputs, fresh);
  if (!gives_outputs_) outputs.assign(outputs.size(), std::nullopt);
  return outputs;
}

// Takes it out of `outputs`, where they have it.
void Step::keep_state(Outputs& outputs, int64_t fresh) {
  const auto take = [&](const StateTensor& tensor) -> Page {
    std::optional<Tensor> result = tensor.output ? std::exchange(outputs[*tensor.output], std::nullopt) : std::nullopt;
    return result ? lease_.adopt(*std::move(result)) : nullptr;
  };
  for (size_t i = 0; i < layout_.whole.size(); ++i) {
    if (Page page = take(layout_.whole[i])) state_.whole[i] = std::move(page);
  }
  const int64_t position = state_.position() + fresh;
  for (const CacheId id : {kAppended, kEncoded}) {
    std::vector<Page> pages;
    for (const StateTensor& tensor : layout_.caches.at(id).tensors) {
      pages.push_back(take(tensor));
      if (!pages.back() || pages.back()->shape.size() == tensor.token_shape.size()) continue;
      fail(ErrorKind::InvalidModel, "the output that feeds {} has the shape {}",
           quote(signature_.inputs[tensor.input].name), format_shape(pages.back()->shape));
    }
    Cache& cache = state_.caches.at(id);
    if (pages.empty() || std::ranges::count(pages, nullptr) > 0 || (id == kEncoded && cache.tokens() > 0)) continue;
    cache.replace(std::move(pages));
  }
  state_.dropped = std::max<int64_t>(position - state_.caches[kAppended].tokens(), 0);
}

}  // namespace lw::state
