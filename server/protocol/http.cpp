#include "server/protocol/http.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>

namespace lw::server {
namespace {

namespace beast = boost::beast;
using BeastParser = beast::http::request_parser<beast::http::string_body>;

template <typename T>
bool parse_whole(std::string_view digits, T& number, int base) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
  return error == std::errc() && end == digits.data() + digits.size();
}

// False if it needs more bytes.
bool feed(BeastParser& parser, std::string_view& bytes) {
  if (bytes.empty()) return false;
  beast::error_code error;
  bytes.remove_prefix(parser.put(boost::asio::const_buffer(bytes.data(), bytes.size()), error));
  if (!error) return true;
  if (error == beast::http::error::need_more || error == beast::http::error::header_limit) return false;
  refuse(Status::Invalid, "the request is not valid HTTP/1.1: {}", error.message());
}

HttpHead summarise(const BeastParser& parser) {
  const auto& request = parser.get();
  const auto copy = [](beast::string_view view) { return std::string(view.data(), view.size()); };
  HttpHead head{.method = copy(request.method_string()),
                .target = copy(request.target()),
                .authorization = copy(request[beast::http::field::authorization]),
                .content_encoding = copy(request[beast::http::field::content_encoding]),
                .accepted_encoding = copy(request[beast::http::field::accept_encoding]),
                .content_length = parser.content_length().value_or(0),
                .is_chunked = parser.chunked(),
                .takes_chunks = request.version() >= 11,
                .keeps_alive = parser.keep_alive(),
                .expects_continue = beast::iequals(request[beast::http::field::expect], "100-continue"),
                .is_from_web_page = request.count(beast::http::field::origin) > 0};
  for (char& letter : head.content_encoding)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (head.content_encoding == "identity") head.content_encoding.clear();
  // Any other would leave it open where the body ends.
  if (const size_t count = request.count(beast::http::field::transfer_encoding);
      count > 1 || (count == 1 && !beast::iequals(request[beast::http::field::transfer_encoding], "chunked"))) {
    refuse(Status::Invalid, "the only Transfer-Encoding that is served is chunked");
  }
  if (const auto field = request.find("Inference-Header-Content-Length"); field != request.end()) {
    const std::string digits = copy(field->value());
    if (!parse_whole(digits, head.json_bytes.emplace(), 10)) {
      refuse(Status::Invalid, "Inference-Header-Content-Length is {}; expected a number of bytes", quote(digits));
    }
  }
  return head;
}

// The parts between slashes, with their escapes undone.
std::vector<std::string> split_path(std::string_view path) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < path.size() && path[0] == '/'; ++i) {
    if (path[i] == '/') {
      if (i + 1 < path.size()) parts.emplace_back();
      continue;
    }
    auto byte = static_cast<unsigned char>(path[i]);
    if (byte == '%') {
      if (i + 2 >= path.size() || !parse_whole(path.substr(i + 1, 2), byte, 16)) {
        refuse(Status::Invalid, "the path {} has a % without two hexadecimal digits", quote(path));
      }
      i += 2;
    }
    parts.back() += static_cast<char>(byte);
  }
  return parts;
}

// `parts` follow /v2/models.
std::optional<Call> find_model_call(std::span<const std::string> parts) {
  if (parts.size() == 1 && parts[0] == "stats") return Call{Verb::ModelStatistics};
  if (parts[0].empty()) return std::nullopt;
  Call call{Verb::ModelMetadata, parts[0]};
  parts = parts.subspan(1);
  if (parts.size() >= 2 && parts[0] == "versions") {
    call.version = parts[1];
    parts = parts.subspan(2);
  }
  if (parts.empty()) return call;
  for (const auto& [name, verb] : {std::pair("infer", Verb::Infer), std::pair("ready", Verb::ModelReady),
                                   std::pair("config", Verb::ModelConfig), std::pair("stats", Verb::ModelStatistics)}) {
    call.verb = verb;
    if (parts.size() == 1 && parts[0] == name) return call;
  }
  return std::nullopt;
}

// `parts` follow /v2/systemsharedmemory or /v2/cudasharedmemory.
std::optional<Call> find_region_call(std::span<const std::string> parts, bool is_cuda) {
  Call call{.region = {.is_cuda = is_cuda}};
  if (parts.size() == 3 && parts[0] == "region" && !parts[1].empty()) {
    call.region.name = parts[1];
    parts = parts.subspan(2);
  }
  for (const auto& [name, verb] : {std::pair("status", Verb::RegionStatus), std::pair("register", Verb::RegisterRegion),
                                   std::pair("unregister", Verb::UnregisterRegion)}) {
    call.verb = verb;
    if (parts.size() == 1 && parts[0] == name) return call;
  }
  return std::nullopt;
}

std::optional<Call> find_call(std::string_view path) {
  const std::vector<std::string> parts = split_path(path);
  // "*" stands for any part.
  const auto is = [&](std::initializer_list<std::string_view> pattern) {
    return std::ranges::equal(parts, pattern, [](auto& part, auto wanted) { return wanted == "*" || part == wanted; });
  };
  if (parts.size() > 2 && parts[0] == "v2" && parts[1] == "models") return find_model_call(std::span(parts).subspan(2));
  if (parts.size() > 2 && parts[0] == "v2" && (parts[1] == "systemsharedmemory" || parts[1] == "cudasharedmemory"))
    return find_region_call(std::span(parts).subspan(2), parts[1] == "cudasharedmemory");
  if (is({"v2"})) return Call{Verb::ServerMetadata};
  if (is({"v2", "health", "live"})) return Call{Verb::Live};
  if (is({"v2", "health", "ready"})) return Call{Verb::Ready};
  if (is({"v2", "repository", "index"})) return Call{Verb::Index};
  if (is({"v2", "repository", "models", "*", "load"})) return Call{Verb::Load, parts[3]};
  if (is({"v2", "repository", "models", "*", "unload"})) return Call{Verb::Unload, parts[3]};
  if (is({"metrics"})) return Call{Verb::Metrics};
  if (is({"v1", "models"})) return Call{Verb::ListTextModels};
  if (is({"v1", "models", "*"})) return Call{Verb::ListTextModels, parts[2]};
  if (is({"v1", "embeddings"})) return Call{Verb::Embed};
  if (is({"v1", "completions"})) return Call{Verb::Complete};
  if (is({"v1", "chat", "completions"})) return Call{Verb::Chat};
  if (is({"rerank"})) return Call{Verb::Rerank};
  return std::nullopt;
}

}  // namespace

struct HttpParser::State {
  std::optional<BeastParser> parser;
  size_t head_bytes = 0;
};

HttpParser::HttpParser() : state_(std::make_unique<State>()) {}
HttpParser::~HttpParser() = default;

std::optional<HttpHead> HttpParser::read_head(std::string_view& bytes) {
  auto& [parser, head_bytes] = *state_;
  if (!parser || parser->is_header_done()) {
    parser.emplace();
    parser->header_limit(kLargestHttpHead);
    parser->body_limit(UINT64_MAX);
    head_bytes = 0;
  }
  // The parser's own limit forgets the lines that it has taken.
  std::string_view allowed = bytes.substr(0, kLargestHttpHead - head_bytes);
  const size_t offered = allowed.size();
  feed(*parser, allowed);
  bytes.remove_prefix(offered - allowed.size());
  head_bytes += offered - allowed.size();
  if (parser->is_header_done()) return summarise(*parser);
  if (head_bytes + allowed.size() < kLargestHttpHead) return std::nullopt;
  refuse(Status::HeadTooLarge, "the request line and headers pass the limit of {}", format_bytes(kLargestHttpHead));
}

bool HttpParser::read_chunks(std::string_view& bytes, std::string& body) {
  BeastParser& parser = *state_->parser;
  while (!parser.is_done() && feed(parser, bytes)) {
  }
  body += parser.get().body();
  parser.get().body().clear();
  if (!parser.is_done() && bytes.size() >= kLargestHttpHead) {
    refuse(Status::HeadTooLarge, "a chunk's header passes the limit of {}", format_bytes(kLargestHttpHead));
  }
  return parser.is_done();
}

Call route(std::string_view method, std::string_view target) {
  const std::string_view path = target.substr(0, target.find('?'));
  std::optional<Call> call = find_call(path);
  if (!call) refuse(Status::NotFound, "nothing is served at {}", quote(path));
  const bool is_post =
      call->verb == Verb::Infer || call->verb == Verb::Index || changes_server(call->verb) || takes_text(call->verb);
  if (is_post ? method != "POST" : method != "GET" && method != "HEAD") {
    refuse(Status::WrongMethod, "{} takes {}, not {}", quote(path), is_post ? "POST" : "GET", printable(method));
  }
  return std::move(*call);
}

}  // namespace lw::server
