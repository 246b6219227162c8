#include "server/grpc/call.h"

#include "server/protocol/compression.h"
#include "server/protocol/protobuf.h"

namespace lw::server {
namespace {

grpc::ByteBuffer to_buffer(Pieces message) {
  std::vector<grpc::Slice> slices(1);
  for (Bytes& piece : std::move(message).finish()) {
    grpc::Slice& slice = slices.emplace_back();  // first, so that nothing fails while `kept` has no owner
    auto* kept = new Bytes(std::move(piece));
    slice = grpc::Slice(
        const_cast<char*>(kept->view.data()), kept->view.size(), [](void* bytes) { delete static_cast<Bytes*>(bytes); },
        kept);
  }
  return {slices.data(), slices.size()};
}

}  // namespace

void GrpcCall::await(std::list<GrpcCall>::iterator position) {
  position_ = position;
  context_.AsyncNotifyWhenDone(&done_);
  loop_.methods.RequestCall(&context_, &stream_, loop_.queue.get(), loop_.queue.get(), expect(arrived_));
}

GrpcCall::Event* GrpcCall::expect(Event& event) {
  ++pending_;
  return &event;
}

// From any thread.
void GrpcCall::wake(Exchange& exchange) const {
  exchange.alarm.Set(loop_.queue.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &exchange.woken);
}

void GrpcCall::handle(const Event& event, bool is_ok) {
  try {
    switch (event.kind) {
      case Event::Kind::Arrived:
        is_finished_ = !is_ok;
        if (is_ok) on_arrived();
        break;
      case Event::Kind::Read: on_read(is_ok); break;
      case Event::Kind::Woken: on_woken(*event.exchange); break;
      case Event::Kind::Written:
        is_writing_ = false;
        deadline_ = Clock::time_point::max();
        response_share_.release();
        break;
      case Event::Kind::Done: on_done(); break;
      case Event::Kind::Finished: break;
    }
    advance();
  } catch (const std::exception&) {
    finish(current_failure());
  }
  if (--pending_ == 0) loop_.calls.erase(position_);
}

void GrpcCall::sweep(Clock::time_point now) {
  if (is_stream() && exchanges_.empty() && !is_writing_ && service_.health == Service::Health::Draining)
    finish({Status::Unavailable, "the server is stopping"});
  if (now < deadline_) return;
  deadline_ = Clock::time_point::max();
  context_.TryCancel();
}

GrpcCall::Exchange& GrpcCall::add_exchange() {
  Exchange& exchange = exchanges_.emplace_back(*this);
  if (call_.verb == Verb::Infer || is_stream()) exchange.inference.emplace(service_);
  return exchange;
}

void GrpcCall::on_arrived() {
  expect(done_);  // it comes only for a call that has arrived
  loop_.await_call();
  const std::optional<Call> call = call_of_method(context_.method());
  if (!call) refuse(Status::WrongMethod, "{} is not served", quote(context_.method()));
  call_ = *call;
  if (!is_stream()) add_exchange();
  const auto header = context_.client_metadata().find("authorization");
  const bool has_header = header != context_.client_metadata().end();
  service_.authorise(call_.verb, has_header ? std::string_view(header->second.data(), header->second.size()) : "");
  if (!place_.try_add(1, service_.limits().connections) && call_.verb != Verb::Live && call_.verb != Verb::Ready) {
    refuse(Status::Overloaded, "the server has its limit of {} calls in progress", service_.limits().connections);
  }
  if (!is_stream()) deadline_ = after(service_.limits().client_time);
}

// The message comes in slices. Its last field is the last raw tensor, so that one is aligned if its end is.
Bytes GrpcCall::gather(Exchange& exchange) {
  std::vector<grpc::Slice> slices;
  if (!received_.Dump(&slices).ok()) refuse(Status::Invalid, "the message cannot be read");
  Inlet inlet = service_.allocate(received_.Length(), received_.Length(), exchange.inference.has_value());
  for (const grpc::Slice& slice : slices)
    inlet.data = std::copy_n(reinterpret_cast<const char*>(slice.begin()), slice.size(), inlet.data);
  if (!looks_compressed(inlet.bytes.view)) return inlet.bytes;
  return decompress(inlet.bytes.view,
                    [&](size_t bytes, size_t so_far) { service_.charge(exchange.inflated, bytes, so_far); });
}

void GrpcCall::on_read(bool is_ok) {
  is_reading_ = false;
  has_read_all_ = !is_ok || !is_stream();
  if (!is_stream()) deadline_ = Clock::time_point::max();
  if (!is_ok && !is_stream()) refuse(Status::Cancelled, "no request arrived");
  if (!is_ok || is_done_ || is_finished_) return;
  Exchange& exchange = is_stream() ? add_exchange() : exchanges_.front();
  attempt(exchange, [&] {
    exchange.message = gather(exchange);
    decode_protobuf_arguments(exchange.message.view, exchange.call);
    if (is_stream()) exchange.id = decode_protobuf_id(exchange.message.view);
    begin(exchange);
  });
  received_.Clear();
}

void GrpcCall::attempt(Exchange& exchange, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception&) {
    exchange.failure = current_failure();
    exchange.phase = Exchange::Phase::Ready;
  }
}

void GrpcCall::begin(Exchange& exchange) {
  const Call& call = exchange.call;
  const bool must_load = exchange.inference && service_.repository().awaits_loading(call.model);
  if (exchange.inference && !must_load) {
    exchange.inference->choose_model(call);
    exchange.inference->start(decode_protobuf_request(exchange.message), exchange.message, loop_.errands,
                              [this, &exchange] { wake(exchange); });
  } else if (must_load || service_.takes_long(call)) {
    loop_.errands.add([this, &exchange, must_load] {
      try {
        if (must_load) service_.repository().load_on_demand(exchange.call.model);
        if (!must_load) exchange.answer = service_.answer(exchange.call, Format::Protobuf).body;
      } catch (const std::exception&) {
        exchange.failure = current_failure();
      }
      wake(exchange);
    });
  } else {
    exchange.answer = service_.answer(call, Format::Protobuf).body;
    exchange.phase = Exchange::Phase::Ready;
    return;
  }
  exchange.phase = must_load ? Exchange::Phase::Loading : Exchange::Phase::Working;
  expect(exchange.woken);
}

void GrpcCall::on_woken(Exchange& exchange) {
  const bool has_loaded = std::exchange(exchange.phase, Exchange::Phase::Ready) == Exchange::Phase::Loading;
  if (has_loaded && !exchange.failure && !is_done_) attempt(exchange, [&] { begin(exchange); });
}

void GrpcCall::on_done() {
  is_done_ = true;
  for (Exchange& exchange : exchanges_) {
    if (exchange.inference) exchange.inference->cancel();
  }
}

void GrpcCall::advance() {
  if (is_finished_) return;
  if (is_done_) {
    if (!is_writing_) finish({Status::Cancelled, "the client has gone"});
    return;
  }
  if (!is_writing_ && !exchanges_.empty() && exchanges_.front().phase == Exchange::Phase::Ready) {
    send_answer(exchanges_.front());
    exchanges_.pop_front();
  }
  if (has_read_all_ && exchanges_.empty() && !is_writing_) finish({Status::Ok, ""});
  // A stream that is full is not read, which slows its client down. Nor does a request overtake one that loads.
  const bool has_room = exchanges_.empty() || (exchanges_.size() < service_.limits().queue &&
                                               exchanges_.back().phase != Exchange::Phase::Loading);
  if (is_finished_ || has_read_all_ || is_reading_ || (is_stream() && !has_room)) return;
  is_reading_ = true;
  stream_.Read(&received_, expect(read_));
}

void GrpcCall::send_answer(Exchange& exchange) {
  InferResponse response{exchange.call.model, exchange.call.version, exchange.id};
  if (exchange.inference && !exchange.failure) attempt(exchange, [&] { response = exchange.inference->finish(); });
  if (exchange.inference) exchange.inference->conclude(exchange.failure ? exchange.failure->status() : Status::Ok);
  if (exchange.failure && !is_stream()) return finish(*exchange.failure);
  Pieces message;
  if (is_stream()) {
    message = encode_stream_response(response, exchange.failure ? exchange.failure->what() : "");
  } else if (exchange.inference) {
    encode_protobuf_response(response, message);
  } else {
    message.tail() = std::move(exchange.answer);
  }
  // Whoever has the answer finds the request counted.
  exchange.inference.reset();
  response_share_.add(message.size());
  deadline_ = after(service_.limits().client_time);
  const grpc::ByteBuffer buffer = to_buffer(std::move(message));
  (is_stream() ? is_writing_ : is_finished_) = true;
  return is_stream() ? stream_.Write(buffer, expect(written_))
                     : stream_.WriteAndFinish(buffer, {}, grpc::Status::OK, expect(finished_));
}

void GrpcCall::finish(const Failure& failure) {
  if (std::exchange(is_finished_, true)) return;
  for (Exchange& exchange : exchanges_) {
    if (!exchange.inference) continue;
    exchange.inference->conclude(failure.status());
    if (exchange.phase == Exchange::Phase::Arriving || exchange.phase == Exchange::Phase::Ready)
      exchange.inference.reset();
  }
  deadline_ = after(service_.limits().client_time);
  if (is_writing_) return context_.TryCancel();
  stream_.Finish({static_cast<grpc::StatusCode>(info_of(failure.status()).grpc_code), failure.what()},
                 expect(finished_));
}

}  // namespace lw::server
