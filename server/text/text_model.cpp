#include "server/text/text_model.h"

#include <algorithm>
#include <atomic>
#include <nlohmann/json.hpp>

namespace lw::server {
namespace {

// `names` is in the order of the enumerators.
template <typename Choice>
Choice choice_named(const std::string& name, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) refuse(Status::Invalid, "{} is none of {}", quote(name), join(names));
  return static_cast<Choice>(found - names.begin());
}

std::vector<Encoding> encodings_of(const nlohmann::json& reply) {
  std::vector<Encoding> encodings;
  for (const nlohmann::json& one : reply) encodings.push_back({one.at(0), one.at(1)});
  return encodings;
}

}  // namespace

TextModel::TextModel(TextWorkers& workers, const std::filesystem::path& folder) : workers_(workers) {
  static std::atomic<uint64_t> opened = 0;
  const nlohmann::json reply = workers_.call("open", {{"folder", folder.string()}}, nullptr);
  files_ = std::make_shared<const TextFiles>(TextFiles{++opened, reply.at("files")});
  task = choice_named<TextTask>(reply.at("task"), {"embedding", "reranking", "generation"});
  most_tokens = reply.at("most_tokens");
  has_encoder = reply.at("has_encoder");
  for (const nlohmann::json& mode : reply.at("pooling"))
    pooling.push_back(
        choice_named<Pooling>(mode, {"cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"}));
  unpooled_tokens = reply.at("unpooled_tokens");
  normalises = reply.at("normalises");
  other_module = reply.at("other_module");
}

std::vector<Encoding> TextModel::encode_sentences(std::span<const std::string> sentences) const {
  return encodings_of(workers_.call("encode_sentences", {{"sentences", sentences}}, files_));
}

std::vector<Encoding> TextModel::encode_pairs(const RerankRequest& request, std::span<const std::string> texts) const {
  const nlohmann::json side = request.truncates ? nlohmann::json(request.truncates_left ? "left" : "right") : nullptr;
  return encodings_of(
      workers_.call("encode_pairs", {{"query", request.query}, {"texts", texts}, {"cut", side}}, files_));
}

Tokens TextModel::encode_prompt(const std::string& prompt) const {
  return workers_.call("encode_prompt", {{"prompt", prompt}}, files_);
}

Tokens TextModel::encode_chat(const std::string& messages) const {
  return workers_.call("encode_chat", {{"messages", nlohmann::json::parse(messages)}}, files_);
}

std::vector<std::string> TextModel::decode(Decoding& decoding, const Tokens& tokens, bool is_last) const {
  const nlohmann::json reply = workers_.call(
      "decode", {{"window", decoding.window}, {"read", decoding.read}, {"tokens", tokens}, {"is_last", is_last}},
      files_);
  decoding = {reply.at(1), reply.at(2)};
  return reply.at(0);
}

}  // namespace lw::server
