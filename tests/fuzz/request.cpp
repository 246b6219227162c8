// Any bytes from a client give requests whose tensors are whole, or a refusal. The first byte chooses the transport.
#include "server/protocol/classification.h"
#include "server/protocol/compression.h"
#include "server/protocol/http.h"
#include "server/protocol/json.h"
#include "server/protocol/protobuf.h"
#include "server/protocol/text_responses.h"

namespace {

using namespace lw::server;

// In a block of its own size, so that a read past the end shows.
Bytes isolate(std::string_view bytes) {
  const auto copy = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
  return {{copy->data(), copy->size()}, copy};
}

// What is decoded is sent back in every form.
void echo(InferRequest request) {
  InferResponse response{"m", "1", request.id, std::move(request.inputs)};
  for (const WireTensor& tensor : response.outputs) {
    if (tensor.dtype == lw::DType::String || tensor.shared.region) continue;
    const size_t size = lw::size_of(tensor.dtype);
    lw::ensure(tensor.data.view.size() == count_elements(tensor) * size, "the data fills the shape");
    lw::ensure(reinterpret_cast<uintptr_t>(tensor.data.view.data()) % size == 0, "the data is aligned");
  }
  Pieces sent;
  encode_protobuf_response(response, sent);
  encode_stream_response(response, request.sequence.id);
  encode_json_response(response, sent);
  for (const WireTensor& tensor : response.outputs) {
    if (lw::is_float(tensor.dtype) && !tensor.shared.region) classify(tensor, true, 2, {});
  }
  for (WireTensor& tensor : response.outputs) tensor.is_binary = false;
  encode_json_response(response, sent);
}

Bytes inflate_within_limit(std::string_view compressed) {
  constexpr size_t kLimit = size_t{1} << 20U;
  const auto admit = [](size_t bytes, size_t bytes_so_far) {
    if (bytes_so_far + bytes > kLimit) refuse(Status::TooLarge, "too large");
  };
  Pieces plain;
  plain.add(decompress(compressed, admit));
  const size_t size = plain.size();
  Bytes again = decompress(compress(std::move(plain), "gzip").finish().at(0).view, admit);
  lw::ensure(again.view.size() == size, "what is compressed inflates again");
  return isolate(again.view);
}

void echo_completion(const CompletionRequest& request) {
  const auto* prompt = std::get_if<std::string>(&request.prompts.at(0));
  StopFilter filter(request.stops);
  std::string text;
  for (const char letter : prompt != nullptr ? *prompt : "") {
    if (!filter.has_stopped()) text += filter.push({&letter, 1});
  }
  text += filter.flush();
  for (const std::string& stop : request.stops) lw::ensure(text.find(stop) == std::string::npos, "no stop is sent");
  check_json_object(CompletionEncoder(request).part({0, text}, true));
}

void read_text(Verb verb, std::string_view body) {
  if (verb == Verb::Embed) {
    check_json_object(encode_embeddings(decode_embedding_request(body), std::vector<std::vector<float>>{{1, 2}}, 2));
  } else if (verb == Verb::Rerank) {
    const RerankRequest request = decode_rerank_request(body);
    encode_ranking(request, std::vector<float>(request.texts.size()));
  } else {
    echo_completion(decode_completion_request(body, verb == Verb::Chat));
  }
}

void read_http(std::string_view stream) {
  HttpParser parser;
  while (const std::optional<HttpHead> head = parser.read_head(stream)) {
    Call call = route(head->method, head->target);
    std::string body(stream.substr(0, head->content_length));
    stream.remove_prefix(body.size());
    if (head->is_chunked && !parser.read_chunks(stream, body)) return;
    if (!head->content_encoding.empty()) body = inflate_within_limit(body).view;
    if (takes_text(call.verb)) read_text(call.verb, body);
    if (changes_server(call.verb) || call.verb == Verb::Index) decode_json_arguments(body, call);
    if (call.verb == Verb::Infer) echo(decode_json_request(isolate(body), head->json_bytes.value_or(body.size())));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const Bytes bytes = isolate({reinterpret_cast<const char*>(data) + 1, size - 1});
  try {
    if (data[0] == 'h') {
      read_http(bytes.view);
    } else if (data[0] == 'j') {  // no lengths stand in the way of a change to the JSON
      echo(decode_json_request(bytes, std::min(bytes.view.find('\0'), bytes.view.size())));
    } else if (data[0] == 'g') {
      const Bytes message = looks_compressed(bytes.view) ? inflate_within_limit(bytes.view) : bytes;
      decode_protobuf_id(message.view);
      echo(decode_protobuf_request(message));
    } else if (Call call{static_cast<Verb>(data[0] % (static_cast<int>(Verb::Rerank) + 1))}; takes_text(call.verb)) {
      read_text(call.verb, bytes.view);
    } else {
      decode_protobuf_arguments(bytes.view, call);
    }
  } catch (const Failure& failure) {
    lw::ensure(failure.status() < Status::Internal && is_utf8(json_string(failure.what())), "the client is told why");
  }
  return 0;
}
