// The parameters that mean the same in JSON and in protobuf. Each function says whether it has read the parameter.
#pragma once

#include "server/protocol/messages.h"

namespace lw::server {

template <typename T>
concept WireParameter = requires(const T parameter) {
  parameter.name;
  parameter.is_text();
  parameter.text();
  parameter.flag();
  parameter.number("what is expected");
};

constexpr size_t kLongestSequenceId = 256;

bool read_span_parameter(const WireParameter auto& parameter, SharedSpan& span) {
  if (parameter.name == "shared_memory_region") {
    span.region = parameter.text();
  } else if (parameter.name == "shared_memory_offset") {
    span.offset = parameter.number("a number of bytes");
  } else if (parameter.name == "shared_memory_byte_size") {
    span.bytes = parameter.number("a number of bytes");
  } else {
    return false;
  }
  return true;
}

bool read_output_parameter(const WireParameter auto& parameter, WantedOutput& output) {
  if (parameter.name != "classification") return read_span_parameter(parameter, output.shared);
  output.classes = parameter.number("a number of classes");
  return true;
}

void read_sequence_id(const WireParameter auto& parameter, SequenceStep& step) {
  step.is_number = !parameter.is_text();
  if (step.is_number) {
    const uint64_t number = parameter.number("a number or a string");
    step.id = number == 0 ? "" : std::to_string(number);
  } else {
    step.id = parameter.text();
    if (step.id.size() > kLongestSequenceId)
      refuse(Status::Invalid, "sequence_id has over {} bytes", kLongestSequenceId);
  }
}

bool read_request_parameter(const WireParameter auto& parameter, InferRequest& request) {
  if (parameter.name == "timeout") {
    request.timeout_microseconds = parameter.number("a number of microseconds");
  } else if (parameter.name == "priority") {
    request.priority = parameter.number("a level from 1");
  } else if (parameter.name == "sequence_id") {
    read_sequence_id(parameter, request.sequence);
  } else if (parameter.name == "sequence_start") {
    request.sequence.starts = parameter.flag();
  } else if (parameter.name == "sequence_end") {
    request.sequence.ends = parameter.flag();
  } else {
    return false;
  }
  return true;
}

}  // namespace lw::server
