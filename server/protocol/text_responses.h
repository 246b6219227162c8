// The answers to the requests of text_requests.h, as JSON.
#pragma once

#include <span>
#include <utility>

#include "server/protocol/text_requests.h"

namespace lw::server {

// In the form that the clients of the verb read.
std::string encode_failure(Verb verb, const Failure& failure);

std::string encode_text_model(std::string_view name);
std::string encode_text_models(std::span<const std::string> names);

std::string encode_embeddings(const EmbeddingRequest& request, std::span<const std::vector<float>> embeddings,
                              size_t tokens);

// From the highest score to the lowest.
std::string encode_ranking(const RerankRequest& request, std::span<const float> scores);

// Or, in a stream, a part of one.
struct Choice {
  size_t index = 0;
  std::string text;
  const char* finish_reason = nullptr;  // null while it goes on
};

struct TokenCounts {
  size_t prompt = 0;
  size_t completion = 0;
};

class CompletionEncoder {
 public:
  explicit CompletionEncoder(const CompletionRequest& request);

  std::string whole(std::span<const Choice> choices, const TokenCounts& counts) const;
  std::string part(const Choice& choice, bool is_first) const;
  std::string usage_part(const TokenCounts& counts) const;

 private:
  bool is_chat_;
  std::string head_;  // the members that each object starts with
};

// Ends a text before the first of some strings, as it comes in pieces.
class StopFilter {
 public:
  explicit StopFilter(std::span<const std::string> stops) : stops_(stops) {}

  // Gives what can be no part of such a string.
  std::string push(std::string_view piece);
  std::string flush() { return std::exchange(held_, {}); }
  bool has_stopped() const { return has_stopped_; }

 private:
  std::span<const std::string> stops_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace lw::server
