// The bodies of HTTP's requests and responses.
#pragma once

#include "server/protocol/messages.h"

namespace lw::server {

// The body is `json_bytes` of JSON, and then the binary tensors, which the inputs go on pointing into.
InferRequest decode_json_request(const Bytes& body, size_t json_bytes);

// Adds what the body of a call to the repository, or about a region, says. It may be empty.
void decode_json_arguments(std::string_view body, Call& call);

// Refuses what is no JSON object, or is nested too deep.
void check_json_object(std::string_view body);

// Gives the length of the JSON if binary tensors follow it.
std::optional<size_t> encode_json_response(const InferResponse& response, Pieces& body);

bool is_utf8(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);

// In quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

}  // namespace lw::server
