// The messages of the gRPC service inference.GRPCInferenceService. They are read and written on the wire format itself,
// so that a tensor is never copied into a generated class.
#pragma once

#include "server/protocol/messages.h"

namespace lw::server {

// From a path like "/inference.GRPCInferenceService/ModelInfer". Empty for a method that is not served.
std::optional<Verb> verb_of_method(std::string_view method);

// All of the request of any verb but Infer, of which it gives the model and version.
Call decode_protobuf_call(Verb verb, std::string_view message);

// Raw inputs go on pointing into the message.
InferRequest decode_protobuf_request(const Bytes& message);

void encode_protobuf_response(const InferResponse& response, Pieces& message);

}  // namespace lw::server
