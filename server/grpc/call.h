// One gRPC call, through the generic service. All of it runs on its loop's thread.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>

#include <future>
#include <list>

#include "server/inference.h"
#include "server/protocol/protobuf.h"
#include "server/transport.h"

namespace lw::server {

inline grpc::ByteBuffer to_buffer(Pieces message) {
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

class GrpcCall {
 public:
  // What the queue gives back when an operation has ended.
  struct Event {
    GrpcCall* call;
    void (GrpcCall::*handle)(bool);
  };

  explicit GrpcCall(GrpcLoop& loop)
      : loop_(loop), service_(loop.service), place_(service_.grpc_calls), response_share_(service_.buffered_bytes) {}

  void await(std::list<GrpcCall>::iterator position) {
    position_ = position;
    context_.AsyncNotifyWhenDone(&done_);
    loop_.methods.RequestCall(&context_, &stream_, loop_.queue.get(), loop_.queue.get(), expect(arrived_));
  }

  // This may destroy the call.
  void handle(const Event& event, bool is_ok) {
    try {
      (this->*event.handle)(is_ok);
    } catch (const std::exception&) {
      finish(current_failure());
    }
    if (--pending_ == 0) loop_.calls.erase(position_);
  }

  void sweep(Clock::time_point now) {
    if (now < deadline_) return;
    deadline_ = Clock::time_point::max();
    context_.TryCancel();
  }

 private:
  Event* expect(Event& event) {
    ++pending_;
    return &event;
  }

  // From any thread.
  void wake() { alarm_.Set(loop_.queue.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &woken_); }

  void on_arrived(bool is_ok) {
    if (!is_ok) return;
    expect(done_);  // it comes only for a call that has arrived
    loop_.await_call();
    const std::optional<Verb> verb = verb_of_method(context_.method());
    if (!verb) refuse(Status::WrongMethod, "{} is not served", quote(context_.method()));
    call_.verb = *verb;
    if (verb == Verb::Infer) inference_.emplace(service_);
    const auto header = context_.client_metadata().find("authorization");
    const bool has_header = header != context_.client_metadata().end();
    service_.authorise(*verb, has_header ? std::string_view(header->second.data(), header->second.size()) : "");
    if (!place_.try_add(1, service_.limits().connections) && verb != Verb::Live && verb != Verb::Ready) {
      refuse(Status::Overloaded, "the server has its limit of {} calls in progress", service_.limits().connections);
    }
    deadline_ = after(service_.limits().client_time);
    stream_.Read(&received_, expect(read_));
  }

  // The message comes in slices. Its last field is the last raw tensor, so that one is aligned if its end is.
  Bytes gather() {
    std::vector<grpc::Slice> slices;
    if (!received_.Dump(&slices).ok()) refuse(Status::Invalid, "the message cannot be read");
    Inlet inlet = service_.allocate(received_.Length(), received_.Length(), inference_.has_value());
    for (const grpc::Slice& slice : slices)
      inlet.data = std::copy_n(reinterpret_cast<const char*>(slice.begin()), slice.size(), inlet.data);
    received_.Clear();
    return inlet.bytes;
  }

  void on_read(bool is_ok) {
    deadline_ = Clock::time_point::max();
    if (!is_ok || is_done_) refuse(Status::Cancelled, "no request arrived");
    const Bytes message = gather();
    call_ = decode_protobuf_call(call_.verb, message.view);
    if (inference_) {
      inference_->choose_model(call_);
      inference_->start(decode_protobuf_request(message), message, [this] { wake(); });
    } else if (touches_files(call_.verb)) {
      loop_.errands.add([this] {
        answer_ = std::async(std::launch::deferred, [this] { return service_.answer(call_, Format::Protobuf).body; });
        answer_.wait();
        wake();
      });
    } else {
      return finish(service_.answer(call_, Format::Protobuf).body);
    }
    expect(woken_);
  }

  void on_woken(bool /*is_ok*/) {
    if (!inference_) return finish(answer_.get());
    if (is_done_) refuse(Status::Cancelled, "the client has gone");
    Pieces message;
    encode_protobuf_response(inference_->finish(), message);
    finish(std::move(message));
  }

  void on_done(bool /*is_ok*/) {
    is_done_ = true;
    if (inference_) inference_->cancel();
  }

  void on_finished(bool /*is_ok*/) {}

  void conclude(Status status) {
    if (inference_) inference_->conclude(status);
    inference_.reset();
    deadline_ = after(service_.limits().client_time);
  }

  void finish(std::string body) {
    Pieces message;
    message.tail() = std::move(body);
    finish(std::move(message));
  }

  void finish(Pieces message) {
    conclude(Status::Ok);
    response_share_.add(message.size());
    stream_.WriteAndFinish(to_buffer(std::move(message)), {}, grpc::Status::OK, expect(finished_));
  }

  void finish(const Failure& failure) {
    conclude(failure.status());
    stream_.Finish({static_cast<grpc::StatusCode>(info_of(failure.status()).grpc_code), failure.what()},
                   expect(finished_));
  }

  GrpcLoop& loop_;
  Service& service_;
  std::list<GrpcCall>::iterator position_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::Alarm alarm_;
  Event arrived_{this, &GrpcCall::on_arrived};
  Event read_{this, &GrpcCall::on_read};
  Event woken_{this, &GrpcCall::on_woken};
  Event finished_{this, &GrpcCall::on_finished};
  Event done_{this, &GrpcCall::on_done};
  int pending_ = 0;
  bool is_done_ = false;
  Clock::time_point deadline_ = Clock::time_point::max();

  Share place_;
  Share response_share_;
  Call call_;
  grpc::ByteBuffer received_;
  std::optional<Inference> inference_;
  std::future<std::string> answer_;
};

}  // namespace lw::server
