#include "server/protocol/text_requests.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "server/protocol/json.h"

namespace lw::server {
namespace {

using Json = nlohmann::json;

[[noreturn]] void refuse_value(std::string_view key, std::string_view expected, const Json& value) {
  const bool is_short = value.is_primitive() && !value.is_string();
  refuse(Status::Invalid, "expected {} for {}, got {}", expected, quote(key),
         value.is_string() ? quote(value.get_ref<const std::string&>())
         : is_short        ? value.dump()
                           : text("an {}", value.type_name()));
}

std::string text_of(std::string_view key, const Json& value) {
  if (!value.is_string()) refuse_value(key, "a string", value);
  if (value.get_ref<const std::string&>().size() > kLongestText)
    refuse(Status::TooLarge, "a text in {} passes the limit of {}", quote(key), format_bytes(kLongestText));
  return value;
}

int64_t integer_of(std::string_view key, const Json& value, int64_t least, int64_t most) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number >= static_cast<double>(least) && number <= static_cast<double>(most) && number == std::floor(number))
    return static_cast<int64_t>(number);
  refuse_value(key, text("a whole number from {} to {}", least, most), value);
}

// An object, in which a null counts as absent.
class Members {
 public:
  explicit Members(const Json& object) : object_(object) {}

  const Json* find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  const Json& at(const char* key) const {
    if (const Json* value = find(key)) return *value;
    refuse(Status::Invalid, "the request lacks {}", quote(key));
  }

  const Json& list(const char* key) const {
    if (!at(key).is_array() || at(key).empty()) refuse_value(key, "an array that is not empty", at(key));
    return at(key);
  }

  std::string string(const char* key, const char* otherwise = "") const {
    return find(key) != nullptr ? text_of(key, at(key)) : otherwise;
  }

  bool flag(const char* key, bool otherwise = false) const {
    if (find(key) == nullptr) return otherwise;
    if (!at(key).is_boolean()) refuse_value(key, "true or false", at(key));
    return at(key);
  }

  std::optional<int64_t> integer(const char* key, int64_t least, int64_t most = INT32_MAX) const {
    return find(key) != nullptr ? std::optional(integer_of(key, at(key), least, most)) : std::nullopt;
  }

  double positive(const char* key, double otherwise, double most, bool allows_zero = false) const {
    if (find(key) == nullptr) return otherwise;
    const double number = at(key).is_number() ? at(key).get<double>() : NAN;
    if ((number > 0 || (allows_zero && number == 0)) && number <= most) return number;
    refuse_value(key, text("a number {} 0, up to {}", allows_zero ? "from" : "above", most), at(key));
  }

  // Whether it is the second word rather than the first, which is the default.
  bool is_second(const char* key, const char* first, const char* second) const {
    std::string word = string(key, first);
    for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (word != first && word != second) refuse_value(key, text("{} or {}", first, second), at(key));
    return word == second;
  }

 private:
  const Json& object_;
};

Json parse_body(std::string_view body) {
  if (body.size() > kLargestTextRequest)
    refuse(Status::TooLarge, "a request of text passes the limit of {}", format_bytes(kLargestTextRequest));
  check_json_object(body);
  try {
    return Json::parse(body);
  } catch (const Json::exception& error) {
    refuse(Status::Invalid, "the body is not valid JSON: {}", printable(error.what()));
  }
}

TextOrTokens input_of(const char* key, const Json& value) {
  if (!value.is_array()) return text_of(key, value);
  Tokens tokens;
  for (const Json& token : value) tokens.push_back(integer_of(key, token, 0, INT32_MAX));
  return tokens;
}

// A text, a list of tokens, or a list of either.
std::vector<TextOrTokens> inputs_of(const Members& members, const char* key, size_t most) {
  if (!members.at(key).is_array() || members.list(key)[0].is_number()) return {input_of(key, members.at(key))};
  std::vector<TextOrTokens> inputs;
  for (const Json& item : members.list(key)) {
    check_count(inputs.size(), most, "texts");
    inputs.push_back(input_of(key, item));
  }
  return inputs;
}

std::string content_of(const Json* content) {
  if (content == nullptr) return "";
  if (!content->is_array()) return text_of("content", *content);
  return join(*content, "\n", [](const Json& part) {
    if (!part.is_object() || Members(part).string("type") != "text")
      refuse(Status::Invalid, "only parts of the type \"text\" are served in a message's content");
    return text_of("text", Members(part).at("text"));
  });
}

std::string messages_of(const Members& members) {
  Json messages = Json::array();
  for (const Json& given : members.list("messages")) {
    if (!given.is_object()) refuse_value("messages", "objects", given);
    const Members message(given);
    if (const Json* calls = message.find("tool_calls"); calls != nullptr && !calls->empty())
      refuse(Status::Invalid, "\"tool_calls\" is not served");
    const std::string role = text_of("role", message.at("role"));
    // OpenAI's newer name, which no template knows.
    messages.push_back(
        {{"role", role == "developer" ? "system" : role}, {"content", content_of(message.find("content"))}});
    if (message.find("name") != nullptr) messages.back()["name"] = message.string("name");
  }
  std::string json = messages.dump();
  if (json.size() > kLongestText)
    refuse(Status::TooLarge, "the messages pass the limit of {}", format_bytes(kLongestText));
  return json;
}

void refuse_unserved(const Members& members) {
  static const Json kNeutral = Json::parse(R"({
    "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "logprobs": false, "top_logprobs": 0, "min_p": 0,
    "echo": false, "suffix": "", "best_of": 1, "tools": [], "functions": [], "response_format": {"type": "text"},
    "modalities": ["text"]})");
  for (const auto& [key, neutral] : kNeutral.items()) {
    if (const Json* value = members.find(key.c_str()); value != nullptr && *value != neutral)
      refuse(Status::Invalid, "{} is not served; leave it out", quote(key));
  }
}

std::vector<std::string> stops_of(const Json* given) {
  std::vector<std::string> stops;
  if (given == nullptr) return stops;
  for (const Json& stop : given->is_array() ? *given : Json::array({*given})) {
    check_count(stops.size(), kMostStops, "strings in \"stop\"");
    if (std::string word = text_of("stop", stop); word.size() > kLongestStop) {
      refuse(Status::Invalid, "a string in \"stop\" has over {} bytes", kLongestStop);
    } else if (!word.empty()) {
      stops.push_back(std::move(word));
    }
  }
  return stops;
}

}  // namespace

EmbeddingRequest decode_embedding_request(std::string_view body) {
  const Json json = parse_body(body);
  const Members members(json);
  return {members.string("model"), inputs_of(members, "input", kMostTexts),
          members.is_second("encoding_format", "float", "base64"), members.integer("dimensions", 1)};
}

RerankRequest decode_rerank_request(std::string_view body) {
  const Json json = parse_body(body);
  const Members members(json);
  RerankRequest request{.model = members.string("model"),
                        .query = text_of("query", members.at("query")),
                        .wants_raw_scores = members.flag("raw_scores"),
                        .returns_text = members.flag("return_text"),
                        .truncates = members.flag("truncate", true),
                        .truncates_left = members.is_second("truncation_direction", "right", "left")};
  for (const Json& item : members.list("texts")) {
    check_count(request.texts.size(), kMostTexts, "texts");
    request.texts.push_back(text_of("texts", item));
  }
  // The query is tokenised with each text.
  if (request.query.size() * request.texts.size() > kLargestTextRequest)
    refuse(Status::TooLarge, "the query, once for each text, passes the limit of {}",
           format_bytes(kLargestTextRequest));
  return request;
}

CompletionRequest decode_completion_request(std::string_view body, bool is_chat) {
  constexpr int64_t kUsualCompletionTokens = 16;
  constexpr double kHighestPenalty = 100;
  const Json json = parse_body(body);
  const Members members(json);
  refuse_unserved(members);
  CompletionRequest request{
      .model = members.string("model"),
      .is_chat = is_chat,
      .prompts = is_chat ? std::vector<TextOrTokens>{messages_of(members)} : inputs_of(members, "prompt", kMostChoices),
      .choices_each = static_cast<size_t>(members.integer("n", 1, kMostChoices).value_or(1)),
      .max_tokens =
          members.integer(members.find("max_completion_tokens") != nullptr ? "max_completion_tokens" : "max_tokens", 1),
      .temperature = members.positive("temperature", 1, 2, true),
      .top_p = members.positive("top_p", 1, 1, true),
      .top_k = std::max<int64_t>(members.integer("top_k", -1).value_or(0), 0),
      .repetition_penalty = members.positive("repetition_penalty", 0, kHighestPenalty),
      .stops = stops_of(members.find("stop")),
      .streams = members.flag("stream")};
  check_count(request.prompts.size() * request.choices_each - 1, kMostChoices, "choices");
  if (request.top_p == 0) request.temperature = 0;
  if (!is_chat && !request.max_tokens) request.max_tokens = kUsualCompletionTokens;
  if (const Json* seed = members.find("seed"))
    request.seed = seed->is_number_integer() ? seed->get<uint64_t>() : integer_of("seed", *seed, INT32_MIN, UINT32_MAX);
  if (const Json* options = members.find("stream_options")) {
    if (!options->is_object()) refuse_value("stream_options", "an object", *options);
    request.streams_usage = Members(*options).flag("include_usage");
  }
  return request;
}

}  // namespace lw::server
