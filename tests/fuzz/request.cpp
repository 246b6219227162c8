// Any bytes from a client give requests whose tensors are whole, or a refusal. The first byte chooses the transport.
#include "server/protocol/classification.h"
#include "server/protocol/http.h"
#include "server/protocol/json.h"
#include "server/protocol/protobuf.h"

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
    if (tensor.dtype == lw::DType::String) continue;
    const size_t size = lw::size_of(tensor.dtype);
    lw::ensure(tensor.data.view.size() == count_elements(tensor) * size, "the data fills the shape");
    lw::ensure(reinterpret_cast<uintptr_t>(tensor.data.view.data()) % size == 0, "the data is aligned");
  }
  Pieces sent;
  encode_protobuf_response(response, sent);
  encode_json_response(response, sent);
  for (const WireTensor& tensor : response.outputs) {
    if (lw::is_float(tensor.dtype)) classify(tensor, true, 2, {});
  }
  for (WireTensor& tensor : response.outputs) tensor.is_binary = false;
  encode_json_response(response, sent);
}

void read_http(std::string_view stream) {
  HttpParser parser;
  while (const std::optional<HttpHead> head = parser.read_head(stream)) {
    Call call = route(head->method, head->target);
    std::string body(stream.substr(0, head->content_length));
    stream.remove_prefix(body.size());
    if (head->is_chunked && !parser.read_chunks(stream, body)) return;
    if (touches_files(call.verb)) decode_json_arguments(body, call);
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
      echo(decode_protobuf_request(bytes));
    } else {
      decode_protobuf_call(static_cast<Verb>(data[0] % static_cast<int>(Verb::Metrics)), bytes.view);
    }
  } catch (const Failure& failure) {
    lw::ensure(failure.status() < Status::Internal && is_utf8(json_string(failure.what())), "the client is told why");
  }
  return 0;
}
