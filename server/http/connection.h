// One client's requests, one after another. It knows no socket, and all of it runs on one thread.
#pragma once

#include "server/inference.h"
#include "server/protocol/http.h"
#include "server/transport.h"

namespace lw::server {

// What a connection needs of its socket. Each read or write ends, later, in a call of the connection's.
class Channel {
 public:
  virtual ~Channel() = default;

  virtual void read(std::span<char> into) = 0;
  virtual void write(const std::deque<Bytes>& pieces) = 0;
  virtual void stop_writing() = 0;
  virtual void close() = 0;

  // From any thread: runs the task on the connection's.
  virtual void post(std::function<void()> task) = 0;
};

class Connection {
 public:
  // A surplus one only says that there are too many.
  Connection(Channel& channel, Service& service, Errands& errands, bool is_surplus);

  void begin() { advance(); }

  // The count is 0 if the client has gone.
  void on_read(size_t count);
  void on_written(size_t count);

  // Enforces the limits on time. While the server drains, no further request is awaited.
  void sweep(Clock::time_point now, bool is_draining);

  // Cancels its request.
  void close();

  // Nothing will call it any more.
  bool has_ended() const { return phase_ == Phase::Closed && !is_reading_ && !is_writing_ && !is_working_; }

 private:
  enum class Phase : uint8_t { Idle, Head, Body, Working, Answering, Lingering, Closed };

  // One request.
  struct Exchange {
    explicit Exchange(Service& service) : share(service.buffered_bytes) {}

    HttpHead head;
    Call call;
    std::optional<Failure> refusal;  // the answer, once the body has been passed over
    std::optional<Inference> inference;
    Inlet body;
    uint64_t received = 0;
    std::string chunks;
    Share share;  // for the chunks and what is inflated, and then for the response
    std::atomic<bool> has_left = false;
    bool streams = false;  // its response has begun, as server-sent events
  };

  void enter(Phase phase, Seconds time);
  void advance();
  void read_more();
  void accept_head(HttpHead head);
  bool take_body();
  void dispatch();
  void inflate_body();
  void start_inference();
  void work_apart(std::function<Service::Answer()> work);
  void answer_inference();
  void answer(const Service::Answer& answer);
  void answer_failure(const Failure& failure);
  void abandon(const Failure& failure);
  void send(Status status, Pieces body, std::optional<size_t> json_bytes = {});
  void send_event(std::string_view event, bool is_final);
  void write_more();

  Channel& channel_;
  Service& service_;
  Errands& errands_;
  const bool is_surplus_;

  Phase phase_ = Phase::Idle;
  Clock::time_point deadline_;
  bool is_last_ = false;  // the connection closes after this request
  bool is_working_ = false;

  HttpParser parser_;
  std::optional<Exchange> exchange_;

  std::array<char, kLargestHttpHead> inbox_{};
  std::string_view unread_;  // in the inbox
  bool is_reading_ = false;
  bool reads_past_inbox_ = false;
  std::shared_ptr<const void> read_target_;

  std::deque<Bytes> outbox_;
  bool is_writing_ = false;
};

}  // namespace lw::server
