// Completions and chats.
#include <future>

#include "server/protocol/text_responses.h"
#include "server/text/calls.h"

namespace lw::server {
namespace {

// Some tokenizers drop the space before a text's first word, so a continuation is read after the prompt's end.
constexpr size_t kPromptTokensReread = 4;

// Generates on a thread of its own, so that turning tokens into text keeps nobody out of the next batch.
class TokenSource {
 public:
  TokenSource(const laneway::Generator& generator, const Tokens& prompt, laneway::GenerationOptions options,
              const TextClient& client) {
    options.should_cancel = [this, &client] { return is_unwanted_ || client.has_left(); };
    running_ = std::async(std::launch::async, [this, &generator, &prompt, options = std::move(options)] {
      std::exception_ptr error;
      try {
        for (const int64_t token : generator.generate(prompt, options)) {
          if (options.should_cancel()) refuse(Status::Cancelled, "the client has gone");
          update([&] { fresh_.push_back(token); });
        }
      } catch (const std::exception&) {
        error = std::current_exception();
      }
      update([&] { end_ = error; });
    });
  }
  TokenSource(const TokenSource&) = delete;
  TokenSource& operator=(const TokenSource&) = delete;
  ~TokenSource() { is_unwanted_ = true; }

  // Waits for all that has come since the last call. That is nothing only at the end.
  Tokens take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !fresh_.empty() || end_; });
    if (const std::exception_ptr error = end_.value_or(nullptr); error && fresh_.empty()) std::rethrow_exception(error);
    return std::exchange(fresh_, {});
  }

 private:
  void update(const std::function<void()>& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_one();
  }

  std::atomic<bool> is_unwanted_ = false;
  std::mutex mutex_;  // guards fresh_ and end_
  std::condition_variable changed_;
  Tokens fresh_;
  std::optional<std::exception_ptr> end_;
  std::future<void> running_;  // last, so that it ends first
};

class Completion {
 public:
  Completion(const CompletionRequest& request, const ServedModel& served, const laneway::Generator& generator,
             const TextClient& client)
      : request_(request), model_(*served.text), generator_(generator), client_(client), encoder_(request) {}

  std::string run() && {
    std::vector<Tokens> prompts;
    prompts.reserve(request_.prompts.size());
    for (const TextOrTokens& prompt : request_.prompts) prompts.push_back(encode(prompt));
    for (const Tokens& prompt : prompts) {
      counts_.prompt += prompt.size();
      for (size_t i = 0; i < request_.choices_each; ++i) add_choice(prompt, i);
    }
    if (!request_.streams) return encoder_.whole(choices_, counts_);
    if (request_.streams_usage) client_.send_event(encoder_.usage_part(counts_));
    return "[DONE]";
  }

 private:
  int64_t room_after(const Tokens& prompt) const {
    return model_.most_tokens - (model_.has_encoder ? 0 : std::ssize(prompt));
  }

  Tokens encode(const TextOrTokens& prompt) const {
    const auto* words = std::get_if<std::string>(&prompt);
    Tokens tokens = words == nullptr   ? std::get<Tokens>(prompt)
                    : request_.is_chat ? model_.encode_chat(*words)
                                       : model_.encode_prompt(*words);
    if (tokens.empty()) refuse(Status::Invalid, "the prompt has no tokens");
    if (room_after(tokens) < 1 || std::ssize(tokens) > model_.most_tokens)
      refuse(Status::Invalid, "the prompt has {} tokens, and the model's context holds {}", tokens.size(),
             model_.most_tokens);
    return tokens;
  }

  void add_choice(const Tokens& prompt, size_t draw) {
    const int64_t most = std::min(request_.max_tokens.value_or(INT64_MAX), room_after(prompt));
    TokenSource source(generator_, prompt,
                       {.max_new_tokens = most,
                        .temperature = request_.temperature,
                        .top_k = request_.top_k,
                        .top_p = request_.top_p,
                        .seed = request_.seed ? std::optional(*request_.seed + draw) : std::nullopt,
                        .repetition_penalty = request_.repetition_penalty},
                       client_);
    Decoding decoding;
    if (!request_.is_chat && !model_.has_encoder) {
      decoding.read = std::min(prompt.size(), kPromptTokensReread);
      decoding.window.assign(prompt.end() - static_cast<ptrdiff_t>(decoding.read), prompt.end());
    }
    Choice choice{choices_.size()};
    StopFilter filter(request_.stops);
    int64_t count = 0;
    for (bool is_first = true; choice.finish_reason == nullptr;) {
      const Tokens tokens = source.take();
      for (const std::string& piece : model_.decode(decoding, tokens, tokens.empty())) {
        if (filter.has_stopped()) break;
        choice.text += filter.push(piece);
        if (!tokens.empty()) ++count;
      }
      if (tokens.empty() || filter.has_stopped()) {
        choice.text += filter.flush();
        choice.finish_reason = filter.has_stopped() || count < most ? "stop" : "length";
      }
      if (!request_.streams || (choice.text.empty() && choice.finish_reason == nullptr)) continue;
      client_.send_event(encoder_.part(choice, std::exchange(is_first, false)));
      choice.text.clear();
    }
    counts_.completion += count;
    choices_.push_back(std::move(choice));
  }

  const CompletionRequest& request_;
  const TextModel& model_;
  const laneway::Generator& generator_;
  const TextClient& client_;
  const CompletionEncoder encoder_;
  std::vector<Choice> choices_;
  TokenCounts counts_;
};

}  // namespace

std::string complete(const CompletionRequest& request, Admission& admission, const TextClient& client) {
  const ServedModel& served = admission.served();
  if (!served.generator) refuse(Status::Invalid, "{} generates no text", quote(served.facts.name));
  const Clock::time_point start = Clock::now();
  std::string answer = Completion(request, served, *served.generator, client).run();
  admission.outcome.computed = Clock::now() - start;
  admission.outcome.batch_size = 1;
  return answer;
}

}  // namespace lw::server
