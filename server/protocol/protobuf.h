// The messages of the gRPC service inference.GRPCInferenceService. They are read and written on the wire format itself,
// so that a tensor is never copied into a generated class.
#pragma once

#include "server/protocol/messages.h"

namespace lw::server {

// From a path like "/inference.GRPCInferenceService/ModelInfer". Empty for a method that is not served.
std::optional<Call> call_of_method(std::string_view method);

// Adds all that the request says or, for an inference, its model and version.
void decode_protobuf_arguments(std::string_view message, Call& call);

// Of an inference request, which may be wrong in other ways.
std::string_view decode_protobuf_id(std::string_view message);

// Raw inputs go on pointing into the message.
InferRequest decode_protobuf_request(const Bytes& message);

void encode_protobuf_response(const InferResponse& response, Pieces& message);

// A stream goes on after a request has failed, so the error travels in the message.
Pieces encode_stream_response(const InferResponse& response, std::string_view error);

}  // namespace lw::server
