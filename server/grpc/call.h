// One gRPC call, through the generic service. All of it runs on its loop's thread.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>

#include <list>

#include "server/inference.h"
#include "server/transport.h"

namespace lw::server {

class GrpcCall;

struct GrpcLoop {
  Service& service;
  Errands& errands;
  grpc::AsyncGenericService& methods;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::list<GrpcCall> calls;
  std::thread thread;

  void await_call();
  void run(const std::atomic<bool>& has_shut_down);
};

// A stream's requests run side by side, and are answered in their order. Any other call has one.
class GrpcCall {
  struct Exchange;

 public:
  // What the queue gives back when an operation has ended.
  struct Event {
    enum class Kind : uint8_t { Arrived, Read, Woken, Written, Finished, Done };

    GrpcCall* call;
    Kind kind;
    Exchange* exchange = nullptr;  // the one that is woken
  };

  explicit GrpcCall(GrpcLoop& loop)
      : loop_(loop), service_(loop.service), place_(service_.grpc_calls), response_share_(service_.buffered_bytes) {}

  void await(std::list<GrpcCall>::iterator position);

  // This may destroy the call.
  void handle(const Event& event, bool is_ok);

  void sweep(Clock::time_point now);

 private:
  // One request.
  struct Exchange {
    enum class Phase : uint8_t { Arriving, Loading, Working, Ready };

    explicit Exchange(GrpcCall& owner)
        : woken{&owner, Event::Kind::Woken, this}, call(owner.call_), inflated(owner.service_.buffered_bytes) {}

    Phase phase = Phase::Arriving;
    Event woken;
    grpc::Alarm alarm;
    Call call;
    Share inflated;
    Bytes message;
    std::string id;
    std::optional<Inference> inference;
    std::string answer;
    std::optional<Failure> failure;
  };

  bool is_stream() const { return call_.verb == Verb::InferStream; }
  Event* expect(Event& event);
  void wake(Exchange& exchange) const;

  void on_arrived();
  void on_read(bool is_ok);
  void on_woken(Exchange& exchange);
  void on_done();

  Exchange& add_exchange();
  Bytes gather(Exchange& exchange);
  void begin(Exchange& exchange);
  void attempt(Exchange& exchange, const std::function<void()>& action);
  void advance();
  void send_answer(Exchange& exchange);
  void finish(const Failure& failure);

  GrpcLoop& loop_;
  Service& service_;
  std::list<GrpcCall>::iterator position_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Event arrived_{this, Event::Kind::Arrived};
  Event read_{this, Event::Kind::Read};
  Event written_{this, Event::Kind::Written};
  Event finished_{this, Event::Kind::Finished};
  Event done_{this, Event::Kind::Done};
  int pending_ = 0;
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool has_read_all_ = false;
  bool is_finished_ = false;
  bool is_done_ = false;  // the client has gone
  Clock::time_point deadline_ = Clock::time_point::max();

  Share place_;
  Share response_share_;
  Call call_;
  grpc::ByteBuffer received_;
  std::list<Exchange> exchanges_;
};

}  // namespace lw::server
