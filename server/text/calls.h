// The calls that take text. Each runs on a thread of its own, from its body to its answer.
#pragma once

#include "server/admission.h"

namespace lw::server {

struct TextClient {
  std::function<bool()> has_left;
  std::function<void(std::string)> send_event;  // the first starts a stream, whose last event is then the answer
};

// Gives JSON, or throws.
std::string answer_text(Service& service, Verb verb, std::string_view body, const TextClient& client);

// For one model that has admitted the request.
std::string embed(const EmbeddingRequest& request, Admission& admission, const TextClient& client);
std::string rerank(const RerankRequest& request, Admission& admission, const TextClient& client);
std::string complete(const CompletionRequest& request, Admission& admission, const TextClient& client);

}  // namespace lw::server
