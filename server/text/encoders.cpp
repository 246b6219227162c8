// Embeddings and reranking. Each text is a request of its own, without padding, and the runtime packs them.
#include "server/text/encoders.h"

#include <cmath>
#include <numeric>

#include "server/protocol/text_responses.h"
#include "server/text/calls.h"
#include "server/text/pooling.h"

namespace lw::server {
namespace {

// Of one request: enough to fill a batch while the next are tokenised.
constexpr size_t kTextsAtOnce = 64;
constexpr std::chrono::milliseconds kBetweenLooksAtClient{20};

constexpr std::string_view kPooledOutput = "sentence_embedding";

// Nothing for an input that a tokenizer does not give.
std::optional<Tokens> values_for(const std::string& input, const Encoding& encoding) {
  if (input == "input_ids") return encoding.ids;
  if (input == "token_type_ids" && !encoding.type_ids.empty()) return encoding.type_ids;
  Tokens values(encoding.ids.size(), input == "attention_mask" ? 1 : 0);
  if (input == "position_ids") std::iota(values.begin(), values.end(), 0);
  const bool is_known = input == "attention_mask" || input == "position_ids" || input == "token_type_ids";
  return is_known ? std::optional(std::move(values)) : std::nullopt;
}

laneway::Tensors inputs_for(const laneway::Model& model, const Encoding& encoding) {
  laneway::Tensors inputs;
  for (const laneway::TensorInfo& input : model.inputs()) {
    const std::optional<Tokens> values = values_for(input.name, encoding);
    if (!values || (input.dtype != laneway::DType::Int64 && input.dtype != laneway::DType::Int32))
      refuse(Status::Invalid, "a tokenizer does not give its input {}, of {}", quote(input.name),
             laneway::name_of(input.dtype));
    const laneway::Tensor tensor = laneway::Tensor::allocate(input.dtype, {1, std::ssize(*values)});
    if (input.dtype == laneway::DType::Int64) {
      std::ranges::copy(*values, tensor.values<int64_t>().begin());
    } else {
      std::ranges::transform(*values, tensor.values<int32_t>().begin(),
                             [](int64_t value) { return static_cast<int32_t>(value); });
    }
    inputs.add(input.name, tensor);
  }
  return inputs;
}

const laneway::TensorInfo& output_for(const TextModel& text_model, const laneway::Model& model) {
  const std::vector<std::string_view> names =
      text_model.task == TextTask::Reranking
          ? std::vector<std::string_view>{"logits"}
          : std::vector<std::string_view>{kPooledOutput, "token_embeddings", "last_hidden_state"};
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(model.outputs(), name, &laneway::TensorInfo::name);
    if (found != model.outputs().end() && is_float(static_cast<DType>(found->dtype))) return *found;
  }
  refuse(Status::Invalid, "it has no output {}", join(names, " or "));
}

std::vector<float> floats_of(const laneway::Tensor& tensor) {
  std::vector<float> numbers;
  visit_storage(static_cast<DType>(tensor.dtype()), [&](auto like) {
    const std::span stored(static_cast<const decltype(like)*>(tensor.data()), tensor.bytes() / sizeof(like));
    numbers.resize(stored.size());
    std::ranges::transform(stored, numbers.begin(), [](auto number) { return static_cast<float>(number); });
  });
  return numbers;
}

// Calls `take` with the output of each of `count` texts, in order, and gives the number of their tokens.
size_t run_texts(size_t count, const std::function<std::vector<Encoding>(size_t first, size_t count)>& encode,
                 Admission& admission, const TextClient& client,
                 const std::function<void(const laneway::Tensor&)>& take) {
  const ServedModel& served = admission.served();
  const laneway::Model& model = served.model_for();
  const std::string& output = output_for(*served.text, model).name;
  const Clock::time_point start = Clock::now();
  std::deque<laneway::Future> running;
  size_t tokens = 0;
  for (size_t next = 0; next < count || !running.empty();) {
    if (client.has_left()) refuse(Status::Cancelled, "the client has gone");
    if (next < count && running.size() <= kTextsAtOnce) {
      for (const Encoding& encoding : encode(next, std::min(kTextsAtOnce, count - next))) {
        if (encoding.ids.empty()) refuse(Status::Invalid, "text {} has no tokens", next);
        if (std::ssize(encoding.ids) > served.text->most_tokens)
          refuse(Status::TooLarge, "text {} has {} tokens, and the model takes {}", next, encoding.ids.size(),
                 served.text->most_tokens);
        running.push_back(model.submit(inputs_for(model, encoding)));
        tokens += encoding.ids.size();
        ++next;
      }
    } else if (running.front().wait_for(kBetweenLooksAtClient)) {
      take(running.front().get()[output]);
      running.pop_front();
    }
  }
  admission.outcome.computed = Clock::now() - start;
  admission.outcome.rows = admission.outcome.batch_size = count;
  return tokens;
}

std::vector<Encoding> encode_inputs(const TextModel& text_model, std::span<const TextOrTokens> inputs) {
  std::vector<std::string> sentences;
  for (const TextOrTokens& input : inputs) {
    if (const auto* sentence = std::get_if<std::string>(&input)) sentences.push_back(*sentence);
  }
  std::vector<Encoding> encodings =
      sentences.empty() ? std::vector<Encoding>() : text_model.encode_sentences(sentences);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto* tokens = std::get_if<Tokens>(&inputs[i]))
      encodings.insert(encodings.begin() + static_cast<ptrdiff_t>(i), {*tokens});
  }
  return encodings;
}

}  // namespace

void check_encoder(const TextModel& text_model, const laneway::Model& model) {
  inputs_for(model, {});
  const laneway::TensorInfo& output = output_for(text_model, model);
  if (text_model.task == TextTask::Reranking && output.shape && !output.shape->empty() && output.shape->back() > 1)
    refuse(Status::Invalid, "it gives {} labels, and a reranker gives one score", output.shape->back());
  if (!text_model.other_module.empty() && output.name != kPooledOutput) {
    refuse(Status::Invalid, "modules.json has {}, which the ONNX file lacks; export it with the output {}",
           quote(text_model.other_module), kPooledOutput);
  }
}

std::string embed(const EmbeddingRequest& request, Admission& admission, const TextClient& client) {
  const TextModel& text_model = *admission.served().text;
  std::vector<std::vector<float>> embeddings;
  const auto take = [&](const laneway::Tensor& output) {
    const Shape shape = output.shape();
    std::vector<float>& embedding = embeddings.emplace_back(floats_of(output));
    if (shape.size() == 3) embedding = pool(embedding, shape[2], text_model.pooling, text_model.unpooled_tokens);
    if (request.dimensions > embedding.size())
      refuse(Status::Invalid, "\"dimensions\" is {}, and the model gives {}", request.dimensions.value_or(0),
             embedding.size());
    embedding.resize(request.dimensions.value_or(embedding.size()));
    if (text_model.normalises) normalise(embedding);
  };
  const auto encode = [&](size_t first, size_t count) {
    return encode_inputs(text_model, std::span(request.inputs).subspan(first, count));
  };
  const size_t tokens = run_texts(request.inputs.size(), encode, admission, client, take);
  return encode_embeddings(request, embeddings, tokens);
}

std::string rerank(const RerankRequest& request, Admission& admission, const TextClient& client) {
  std::vector<float> scores;
  const auto take = [&](const laneway::Tensor& output) {
    const std::vector<float> logits = floats_of(output);
    if (logits.size() != 1)
      refuse(Status::Invalid, "the model gives {} labels, and a reranker gives one score", logits.size());
    scores.push_back(logits[0]);
  };
  const auto encode = [&](size_t first, size_t count) {
    return admission.served().text->encode_pairs(request, std::span(request.texts).subspan(first, count));
  };
  run_texts(request.texts.size(), encode, admission, client, take);
  return encode_ranking(request, scores);
}

}  // namespace lw::server
