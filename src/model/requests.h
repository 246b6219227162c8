// What can be done with a request for a compiled model. Each is one walk.
#pragma once

#include "model/walker.h"

namespace lw::model {

// Its lanes are the requests that may be on their way through stages at once.
std::shared_ptr<Device> open_host_device();

// For a scheduler on that device: it walks each request, and fills in its outputs.
std::shared_ptr<const LoadedModel> as_host_model(const Instance& instance);

// The host waits for the stream only where it needs a value.
Enqueued enqueue(const Instance& instance, void* stream, Request request);

// The shapes of the outputs, with a pipeline's lists at their longest. Nothing where they depend on data.
std::optional<std::vector<Shape>> infer_shapes(const Instance& instance, std::vector<Tensor> inputs);

// Compiles what requests of these shapes will need and, with `rehearsal.callers`, warms it.
void rehearse(const Instance& instance, std::vector<Tensor> inputs, Rehearsal& rehearsal);

// Whether writing the request's outputs would change an input. Stages may read it afterwards, and so may a batch that
// is run again or in halves, so the walker copies it.
bool overwrites_an_input(const Request& request);

bool has_pageable_tensor(const Request& request);

}  // namespace lw::model
