#include "generate/generator.h"

#include <algorithm>

#include "model/value.h"
#include "state/supplies.h"

namespace lw::generate {
namespace {

const TensorInfo* find_port(const std::vector<TensorInfo>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  return found == ports.end() ? nullptr : &*found;
}

size_t logits_of(const Signature& signature) {
  const TensorInfo* named = find_port(signature.outputs, "logits");
  return named == nullptr ? 0 : named - signature.outputs.data();
}

Tensor ids_for(const TensorInfo& declared, std::span<const int64_t> tokens) {
  const int64_t most = declared.dtype == DType::Int32 ? INT32_MAX : INT64_MAX;
  // A negative index would count from the end of the embeddings.
  const auto is_wrong = [&](int64_t token) { return token < 0 || token > most; };
  if (const auto wrong = std::ranges::find_if(tokens, is_wrong); wrong != tokens.end())
    fail(ErrorKind::InvalidInput, "the prompt has {}, which is no token", *wrong);
  return model::integer_tensor(declared.dtype, {1, std::ssize(tokens)}, tokens);
}

// The last token's, from [1, tokens, vocabulary].
Tensor last_row(const std::optional<Tensor>& given) {
  Tensor logits = given.value_or(Tensor());
  if (!is_float(logits.dtype) || logits.shape.size() < 2 || logits.count() == 0)
    fail(ErrorKind::InvalidModel, "expected the decoder's logits as [1, tokens, vocabulary], got {}",
         format_type(logits));
  const size_t bytes = logits.bytes();
  logits.shape = {logits.shape.back()};
  logits.data = static_cast<std::byte*>(logits.data) + bytes - logits.bytes();
  return logits;
}

}  // namespace

Generator::Generator(const std::filesystem::path& path, const Load& load)
    : folder(path),
      encoder(folder.encoder ? load(*folder.encoder) : nullptr),
      first_decoder(folder.first_decoder ? load(*folder.first_decoder) : nullptr),
      decoder(std::make_shared<state::StatefulModel>(load(folder.decoder), std::span<const state::NamedPair>())),
      sampler(decoder->compiled().engine, decoder->model->instance().options) {
  for (const Model* model : {first_decoder.get(), decoder->model.get()}) {
    if (model == nullptr || find_port(model->signature().inputs, "input_ids") != nullptr) continue;
    fail(ErrorKind::Unsupported, "{} has no input \"input_ids\", so it cannot be given tokens",
         model->instance().model->name);
  }
}

Sequence::Sequence(Generator& generator, Tokens prompt, const NamedRequest& inputs)
    : generator_(&generator), session_(std::make_unique<state::Session>(generator.decoder)) {
  if (generator.encoder) {
    encode(prompt, inputs);
    const std::optional<int64_t>& start = generator.folder.start_token;
    if (inputs.inputs.empty()) prompt.clear();
    if (start && (prompt.empty() || prompt[0] != *start)) prompt.insert(prompt.begin(), *start);
    is_at_start_ = prompt.size() == 1;
  } else if (!inputs.inputs.empty()) {
    fail(ErrorKind::InvalidInput, "input {} would be an encoder's, and this model has none",
         quote(inputs.inputs[0].name));
  }
  if (prompt.empty()) fail(ErrorKind::InvalidInput, "the prompt is empty");
  seen_.add(prompt);
  unread_ = std::move(prompt);
}

Sequence::Sequence(const Sequence& other)
    : generator_(other.generator_),
      session_(other.session_->fork()),
      for_next_run_(other.for_next_run_),
      logits_(other.logits_),
      unread_(other.unread_),
      seen_(other.seen_),
      is_at_start_(other.is_at_start_),
      has_read_(other.has_read_) {}

void Sequence::encode(const Tokens& prompt, NamedRequest request) {
  const std::vector<TensorInfo>& declared = generator_->encoder->signature().inputs;
  const auto given = [&](std::string_view name) {
    const auto found = std::ranges::find(request.inputs, name, &NamedTensor::name);
    return found == request.inputs.end() ? nullptr : found->tensor;
  };
  Tensor ids;
  if (const TensorInfo* port = find_port(declared, "input_ids"); port != nullptr && request.inputs.empty()) {
    if (prompt.empty()) fail(ErrorKind::InvalidInput, "the prompt is empty");
    ids = ids_for(*port, prompt);
    request.inputs.push_back({port->name, &ids});
  }
  Tensor mask;
  const TensorInfo* mask_port = find_port(declared, "attention_mask");
  if (const Tensor* tokens = given("input_ids");
      mask_port != nullptr && tokens != nullptr && given(mask_port->name) == nullptr) {
    mask = state::supplied_tensor(state::Supply::Mask, *mask_port, {.fresh = tokens->count()});
    request.inputs.push_back({mask_port->name, &mask});
  }
  request.output_memory = Memory::Device;
  const Request done = generator_->encoder->run(request);
  for_next_run_.emplace_back("encoder_hidden_states", done.outputs.at(0).value_or(Tensor()));
  keep_presents(generator_->encoder->signature(), done);
  if (mask_port == nullptr) return;
  // The caller's own is only borrowed.
  const Tensor& used = done.inputs[mask_port - declared.data()];
  const Tensor& kept =
      for_next_run_.emplace_back("encoder_attention_mask", Tensor::allocate(used.dtype, used.shape)).second;
  const std::unique_ptr<DeviceStream> stream = generator_->decoder->compiled().engine.device->open_stream();
  stream->copy({kept.data, used.data, used.bytes()});
  stream->wait();
}

void Sequence::add(int64_t token) {
  unread_.push_back(token);
  seen_.add(token);
  logits_ = {};
  is_at_start_ = false;
}

NamedRequest Sequence::request_for(const Signature& signature, std::span<const int64_t> tokens,
                                   const Patience& patience) {
  const TensorInfo& port = *find_port(signature.inputs, "input_ids");
  ids_ = ids_for(port, tokens);
  NamedRequest request{.inputs = {{port.name, &ids_}}, .patience = patience, .output_memory = Memory::Device};
  for (const auto& [name, tensor] : for_next_run_) {
    if (find_port(signature.inputs, name) != nullptr) request.inputs.push_back({name, &tensor});
  }
  return request;
}

// Another model's presents become the session's past.
void Sequence::keep_presents(const Signature& signature, const Request& done) {
  constexpr std::string_view kPresent = "present";
  for (size_t i = 0; i < done.outputs.size(); ++i) {
    const std::string& name = signature.outputs[i].name;
    if (!name.starts_with(kPresent)) continue;
    const std::string rest = name.substr(kPresent.size());
    for_next_run_.emplace_back((rest.starts_with('.') ? "past_key_values" : "past") + rest,
                               done.outputs[i].value_or(Tensor()));
  }
}

Tensor Sequence::read_by_first_decoder(const Patience& patience) {
  const Signature& signature = generator_->first_decoder->signature();
  NamedRequest request = request_for(signature, unread_, patience);
  std::list<Tensor> supplied;
  for (const TensorInfo& input : signature.inputs) {
    const bool is_mask = input.name == "attention_mask";
    if (!is_mask && input.name != "position_ids" && input.name != "cache_position") continue;
    supplied.push_back(state::supplied_tensor(is_mask ? state::Supply::Mask : state::Supply::Positions, input,
                                              {.fresh = std::ssize(unread_)}));
    request.inputs.push_back({input.name, &supplied.back()});
  }
  const Request done = generator_->first_decoder->run(request);
  keep_presents(signature, done);
  return last_row(done.outputs[logits_of(signature)]);
}

void Sequence::note_read(size_t tokens, std::span<const std::optional<Tensor>> outputs) {
  for_next_run_.clear();
  unread_.erase(unread_.begin(), unread_.begin() + static_cast<ptrdiff_t>(tokens));
  has_read_ = true;
  if (has_read_all()) logits_ = last_row(outputs[logits_of(session_->signature())]);
}

// Only the last token's logits count.
void Sequence::read_all_but_last(const Patience& patience) {
  if (unread_.size() < 2 || (!has_read_ && generator_->first_decoder)) return;
  const auto tokens = std::span(unread_).first(unread_.size() - 1);
  note_read(tokens.size(), session_->run(request_for(session_->signature(), tokens, patience), false));
}

Tensor Sequence::read(const Patience& patience) {
  if (!has_read_ && generator_->first_decoder) {
    logits_ = read_by_first_decoder(patience);
    unread_.clear();
    has_read_ = true;
  }
  read_all_but_last(patience);
  if (!has_read_all()) note_read(1, session_->run(request_for(session_->signature(), unread_, patience)));
  return logits_;
}

void Sequence::read_together(std::span<Sequence* const> sequences) {
  std::vector<state::Session::Run> runs;
  runs.reserve(sequences.size());
  for (Sequence* one : sequences)
    runs.push_back({one->session_.get(), one->request_for(one->session_->signature(), one->unread_, {})});
  state::Session::run_together(runs);
  for (size_t i = 0; i < runs.size(); ++i) {
    if (const auto& outputs = runs[i].outputs) sequences[i]->note_read(1, *outputs);
  }
}

}  // namespace lw::generate
