// A folder's models, and the sequences that they continue.
#pragma once

#include "generate/decode_loop.h"
#include "generate/folder.h"
#include "generate/sampler.h"
#include "state/session.h"

namespace lw::generate {

// Safe from any thread.
class Generator {
 public:
  using Load = std::function<std::shared_ptr<const Model>(const std::filesystem::path&)>;

  Generator(const std::filesystem::path& path, const Load& load);

  const Folder folder;
  const std::shared_ptr<const Model> encoder;        // or null
  const std::shared_ptr<const Model> first_decoder;  // or null
  const std::shared_ptr<state::StatefulModel> decoder;
  Sampler sampler;
  DecodeLoop loop{sampler};
};

// What a decoder has read so far. It belongs to one thread.
class Sequence {
 public:
  // Runs the encoder, if there is one, on `inputs`. Without those the prompt is the encoder's.
  Sequence(Generator& generator, Tokens prompt, const NamedRequest& inputs);
  Sequence(Sequence&&) noexcept = default;
  Sequence& operator=(Sequence&&) noexcept = default;

  Sequence fork() const { return *this; }
  void add(int64_t token);

  // Reads the tokens that have been added, and gives the logits for the one after them.
  Tensor read(const Patience& patience);

  // Leaves the last token to `read` or `read_together`.
  void read_all_but_last(const Patience& patience);

  // Each has one token to read. Those that cannot do so in one batch, or fail, stay as they were.
  static void read_together(std::span<Sequence* const> sequences);

  bool has_read_all() const { return unread_.empty(); }
  bool is_paged() const { return session_->is_paged(); }

  const TokenSet& seen() const { return seen_; }

  // Whether the decoder has been given nothing but its start token.
  bool is_at_start() const { return is_at_start_; }

 private:
  using Inputs = std::vector<std::pair<std::string, Tensor>>;

  Sequence(const Sequence& other);

  void encode(const Tokens& prompt, NamedRequest request);
  void keep_presents(const Signature& signature, const Request& done);
  Tensor read_by_first_decoder(const Patience& patience);
  void note_read(size_t tokens, std::span<const std::optional<Tensor>> outputs);
  NamedRequest request_for(const Signature& signature, std::span<const int64_t> tokens, const Patience& patience);

  Generator* generator_;
  std::unique_ptr<state::Session> session_;
  Inputs for_next_run_;  // what the session is still to be given
  Tensor ids_;           // of the latest request
  Tensor logits_;        // once it has read all
  Tokens unread_;
  TokenSet seen_;
  bool is_at_start_ = false;
  bool has_read_ = false;
};

}  // namespace lw::generate
