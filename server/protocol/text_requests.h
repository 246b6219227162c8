// The bodies of OpenAI's requests, and of Text Embeddings Inference's /rerank.
#pragma once

#include <variant>

#include "server/protocol/messages.h"

namespace lw::server {

constexpr size_t kLargestTextRequest = size_t{8} << 20U;
constexpr size_t kLongestText = size_t{1} << 20U;
constexpr size_t kMostTexts = 2048;
constexpr size_t kMostChoices = 128;
constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 256;

using Tokens = std::vector<int64_t>;
using TextOrTokens = std::variant<std::string, Tokens>;

struct EmbeddingRequest {
  std::string model;
  std::vector<TextOrTokens> inputs;
  bool wants_base64 = false;
  std::optional<size_t> dimensions;
};

struct RerankRequest {
  std::string model;
  std::string query;
  std::vector<std::string> texts;
  bool wants_raw_scores = false;
  bool returns_text = false;
  bool truncates = true;
  bool truncates_left = false;
};

struct CompletionRequest {
  std::string model;
  bool is_chat = false;
  std::vector<TextOrTokens> prompts;  // for a chat, one: its messages as JSON, each with a string for its content
  size_t choices_each = 1;
  std::optional<int64_t> max_tokens;
  double temperature = 1;
  double top_p = 1;
  int64_t top_k = 0;
  double repetition_penalty = 0;  // 0 for the model's own
  std::optional<uint64_t> seed;
  std::vector<std::string> stops;
  bool streams = false;
  bool streams_usage = false;
};

// A setting that would change the answer, and is not served, is refused. `model` is empty where none is named.
EmbeddingRequest decode_embedding_request(std::string_view body);
RerankRequest decode_rerank_request(std::string_view body);
CompletionRequest decode_completion_request(std::string_view body, bool is_chat);

}  // namespace lw::server
