#include "server/protocol/text_responses.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>

#include "server/protocol/json.h"

namespace lw::server {
namespace {

int64_t seconds_since_1970() {
  return std::chrono::duration_cast<std::chrono::seconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void check_finite(std::span<const float> numbers) {
  if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
    refuse(Status::Internal, "the model gave a number that is not finite");
}

std::string encode_usage(const TokenCounts& counts) {
  return text(R"("usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{}}})", counts.prompt,
              counts.completion, counts.prompt + counts.completion);
}

std::string encode_choice(const Choice& choice, std::string_view body) {
  return text(R"({{"index":{},{},"logprobs":null,"finish_reason":{}}})", choice.index, body,
              choice.finish_reason != nullptr ? json_string(choice.finish_reason) : "null");
}

}  // namespace

std::string encode_failure(Verb verb, const Failure& failure) {
  const std::string message = json_string(failure.what());
  const char* const label = info_of(failure.status()).label;
  if (verb == Verb::Rerank) return text(R"({{"error":{},"error_type":"{}"}})", message, label);
  if (!takes_text(verb) && verb != Verb::ListTextModels) return text(R"({{"error":{}}})", message);
  return text(R"({{"error":{{"message":{},"type":"{}","param":null,"code":"{}"}}}})", message,
              failure.status() >= Status::Internal ? "server_error" : "invalid_request_error", label);
}

std::string encode_text_model(std::string_view name) {
  static const int64_t kCreated = seconds_since_1970();
  return text(R"({{"id":{},"object":"model","created":{},"owned_by":"laneway"}})", json_string(name), kCreated);
}

std::string encode_text_models(std::span<const std::string> names) {
  return text(R"({{"object":"list","data":[{}]}})", join(names, ",", encode_text_model));
}

std::string encode_embeddings(const EmbeddingRequest& request, std::span<const std::vector<float>> embeddings,
                              size_t tokens) {
  size_t index = 0;
  const auto encode = [&](const std::vector<float>& numbers) {
    check_finite(numbers);
    const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float));
    return text(R"({{"object":"embedding","index":{},"embedding":{}}})", index++,
                request.wants_base64 ? text("\"{}\"", to_base64(bytes)) : text("[{}]", join(numbers, ",")));
  };
  return text(R"({{"object":"list","model":{0},"data":[{1}],"usage":{{"prompt_tokens":{2},"total_tokens":{2}}}}})",
              json_string(request.model), join(embeddings, ",", encode), tokens);
}

std::string encode_ranking(const RerankRequest& request, std::span<const float> scores) {
  check_finite(scores);
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-scores[index], index); });
  const auto encode = [&](size_t index) {
    const float score = request.wants_raw_scores ? scores[index] : 1 / (1 + std::exp(-scores[index]));
    return text(R"({{"index":{},"score":{}{}}})", index, score,
                request.returns_text ? R"(,"text":)" + json_string(request.texts[index]) : "");
  };
  return text("[{}]", join(order, ",", encode));
}

CompletionEncoder::CompletionEncoder(const CompletionRequest& request) : is_chat_(request.is_chat) {
  std::random_device random;
  const char* const chat_object = request.streams ? "chat.completion.chunk" : "chat.completion";
  head_ = text(R"("id":"{}-{:08x}{:08x}{:08x}","object":"{}","created":{},"model":{})", is_chat_ ? "chatcmpl" : "cmpl",
               random(), random(), random(), is_chat_ ? chat_object : "text_completion", seconds_since_1970(),
               json_string(request.model));
}

std::string CompletionEncoder::whole(std::span<const Choice> choices, const TokenCounts& counts) const {
  const auto encode = [&](const Choice& choice) {
    const std::string content = json_string(choice.text);
    return encode_choice(
        choice, is_chat_ ? text(R"("message":{{"role":"assistant","content":{}}})", content) : R"("text":)" + content);
  };
  return text(R"({{{},"choices":[{}],{}}})", head_, join(choices, ",", encode), encode_usage(counts));
}

std::string CompletionEncoder::part(const Choice& choice, bool is_first) const {
  const std::string content = json_string(choice.text);
  const std::string body =
      is_chat_ ? text(R"("delta":{{{}"content":{}}})", is_first ? R"("role":"assistant",)" : "", content)
               : R"("text":)" + content;
  return text(R"({{{},"choices":[{}]}})", head_, encode_choice(choice, body));
}

std::string CompletionEncoder::usage_part(const TokenCounts& counts) const { return whole({}, counts); }

std::string StopFilter::push(std::string_view piece) {
  held_ += piece;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  if (end != std::string::npos) {
    has_stopped_ = true;
    return flush().substr(0, end);
  }
  const auto may_start_a_stop = [&](std::string_view rest) {
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(rest); });
  };
  for (end = 0; end < held_.size() && !may_start_a_stop(std::string_view(held_).substr(end));) ++end;
  std::string passed = held_.substr(0, end);
  held_.erase(0, end);
  return passed;
}

}  // namespace lw::server
