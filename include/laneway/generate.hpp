// Generating tokens in Laneway's C++20 API, header-only over generate.h.
//
//   laneway::Generator generator(gpu, "smollm2");
//   for (const int64_t token : generator.generate(prompt_ids, {.max_new_tokens = 200})) ...
#ifndef LANEWAY_GENERATE_HPP
#define LANEWAY_GENERATE_HPP

#include <laneway/generate.h>

#include <iterator>
#include <laneway/laneway.hpp>

namespace laneway {

// generate.h describes each.
struct GenerationOptions {
  int64_t max_new_tokens = 256;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  std::optional<uint64_t> seed = std::nullopt;
  double repetition_penalty = 0;
  int64_t beams = 1;
  std::vector<int64_t> suppress_tokens = {};  // NOLINT(readability-redundant-member-init): or leaving it out warns
  std::optional<std::vector<int64_t>> stop_tokens = std::nullopt;

  // Asked now and then while a token is computed. True throws Cancelled. It must not throw.
  std::function<bool()> should_cancel = nullptr;
};

// The tokens of one call, at most 32 of which are computed ahead. Destroying it gives back its state.
class [[nodiscard]] Generation {
 public:
  class Iterator {
   public:
    using value_type = int64_t;
    using difference_type = std::ptrdiff_t;

    int64_t operator*() const { return token_.value_or(-1); }
    Iterator& operator++() { return *this = Iterator(*generation_); }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !token_; }

   private:
    friend class Generation;
    explicit Iterator(Generation& generation) : generation_(&generation), token_(generation.next()) {}

    Generation* generation_;
    std::optional<int64_t> token_;
  };

  // Nothing at the end.
  std::optional<int64_t> next() {
    const detail::Request request({}, {}, asking_);
    int64_t token = -1;
    detail::check(
        laneway_generation_next(handle_.get(), request.get()->should_cancel, request.get()->cancel_context, &token));
    return token < 0 ? std::nullopt : std::optional(token);
  }

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Generator;
  Generation(laneway_generation* handle, RequestOptions asking) : handle_(handle), asking_(std::move(asking)) {}

  std::unique_ptr<laneway_generation, detail::Releaser<laneway_generation_release>> handle_;
  RequestOptions asking_;
};

// A shared handle, safe from any thread. Concurrent generations share their batches.
class Generator {
 public:
  Generator(const Runtime& runtime, const std::filesystem::path& folder, const ModelOptions& options = {}) {
    const detail::Options given = detail::options_of(options);
    const std::vector<laneway_option> views = given.views();
    laneway_generator* handle = nullptr;
    detail::check(laneway_generator_create(runtime.handle(), detail::utf8_of(folder).c_str(), views.data(),
                                           views.size(), &handle));
    handle_.reset(handle, laneway_generator_release);
  }

  // With `encoder_inputs`, such as a speech model's features, the prompt starts the decoder.
  Generation generate(std::span<const int64_t> prompt, const GenerationOptions& options = {},
                      const Tensors& encoder_inputs = {}) const {
    static constexpr int64_t kNone = 0;
    laneway_generation_options given{sizeof(given),
                                     options.max_new_tokens,
                                     options.temperature,
                                     options.top_k,
                                     options.top_p,
                                     options.seed ? &*options.seed : nullptr,
                                     options.repetition_penalty,
                                     options.beams,
                                     options.suppress_tokens.data(),
                                     options.suppress_tokens.size(),
                                     nullptr,
                                     0};
    if (options.stop_tokens) {
      given.stop_tokens = options.stop_tokens->empty() ? &kNone : options.stop_tokens->data();
      given.stop_token_count = options.stop_tokens->size();
    }
    RequestOptions asking;
    asking.should_cancel = options.should_cancel;
    laneway_generation* handle = nullptr;
    detail::check(laneway_generation_start(handle_.get(), prompt.data(), prompt.size(),
                                           detail::Request(encoder_inputs, {}, asking).get(), &given, &handle));
    return {handle, std::move(asking)};
  }

 private:
  std::shared_ptr<laneway_generator> handle_;
};

}  // namespace laneway

#endif
