// A model's way with text, as the files of its folder give it.
#pragma once

#include "server/protocol/text_requests.h"
#include "server/text/workers.h"

namespace lw::server {

enum class TextTask : uint8_t { Embedding, Reranking, Generation };

enum class Pooling : uint8_t { First, Max, Mean, MeanBySqrtLength, WeightedMean, Last };

struct Encoding {
  Tokens ids;
  Tokens type_ids;  // empty for zeros
};

// How far a generation's tokens have been turned into text.
struct Decoding {
  Tokens window;    // the latest ones, on which the next one's text may depend
  size_t read = 0;  // of those, how many have given theirs
};

// Safe from any thread. Its calls wait for a worker, and throw a Failure.
class TextModel {
 public:
  TextModel(TextWorkers& workers, const std::filesystem::path& folder);

  // These cut each to `most_tokens`, unless the request forbids it.
  std::vector<Encoding> encode_sentences(std::span<const std::string> sentences) const;
  std::vector<Encoding> encode_pairs(const RerankRequest& request, std::span<const std::string> texts) const;

  Tokens encode_prompt(const std::string& prompt) const;
  Tokens encode_chat(const std::string& messages) const;

  // The text that each token completes. With `is_last`, one more piece has what is left.
  std::vector<std::string> decode(Decoding& decoding, const Tokens& tokens, bool is_last) const;

  TextTask task = TextTask::Embedding;
  int64_t most_tokens = 0;
  bool has_encoder = false;      // of a generator: its prompt and its answer are separate texts
  std::vector<Pooling> pooling;  // their results are joined
  size_t unpooled_tokens = 0;    // at the start
  bool normalises = false;
  std::string other_module;  // of sentence-transformers, which only the ONNX file can apply

 private:
  TextWorkers& workers_;
  std::shared_ptr<const TextFiles> files_;
};

}  // namespace lw::server
