#include "server/http/connection.h"

#include "server/protocol/json.h"
#include "server/protocol/raw_request.h"

namespace lw::server {
namespace {

// A busy client's next request arrives within this, and its answer says that the connection closes.
constexpr std::chrono::milliseconds kIdleWhileDraining{500};

// For a client that has run out of time, to read why.
constexpr std::chrono::seconds kShortLinger{1};

// What is read only to be dropped. A thread's connections share it.
std::span<char> sink() {
  thread_local std::vector<char> bytes(size_t{256} << 10U);
  return bytes;
}

Service::Answer as_answer(const Failure& failure) {
  return {failure.status(), text(R"({{"error":{}}})", json_string(failure.what()))};
}

Service::Answer try_to_answer(Service& service, const Call& call) {
  try {
    return service.answer(call, Format::Json);
  } catch (const std::exception&) {
    return as_answer(current_failure());
  }
}

}  // namespace

Connection::Connection(Channel& channel, Service& service, Errands& errands, bool is_surplus)
    : channel_(channel), service_(service), errands_(errands), is_surplus_(is_surplus), unread_(inbox_.data(), 0) {
  enter(Phase::Idle, is_surplus ? kShortLinger : service.limits().client_time);
}

void Connection::enter(Phase phase, Seconds time) {
  phase_ = phase;
  deadline_ = after(time);
}

void Connection::advance() {
  try {
    if (phase_ == Phase::Idle && !unread_.empty()) {
      enter(Phase::Head, is_surplus_ ? kShortLinger : service_.limits().client_time);
      exchange_.emplace(service_);
    }
    if (phase_ == Phase::Head) {
      if (std::optional<HttpHead> head = parser_.read_head(unread_)) accept_head(std::move(*head));
    }
    if (phase_ == Phase::Body && take_body()) dispatch();
  } catch (const std::exception&) {
    abandon(current_failure());
  }
  if (phase_ == Phase::Lingering) unread_.remove_prefix(unread_.size());
  read_more();
}

// A read is also pending while a request runs, which is how the client's leaving is seen.
void Connection::read_more() {
  if (is_reading_ || phase_ == Phase::Closed || unread_.size() == inbox_.size()) return;
  is_reading_ = true;
  reads_past_inbox_ = phase_ == Phase::Lingering || (phase_ == Phase::Body && !exchange_->head.is_chunked);
  if (phase_ == Phase::Lingering) return channel_.read(sink());
  if (reads_past_inbox_) {
    const uint64_t missing = exchange_->head.content_length - exchange_->received;
    if (exchange_->refusal) return channel_.read(sink().first(std::min<uint64_t>(missing, sink().size())));
    read_target_ = exchange_->body.bytes.owner;
    return channel_.read({exchange_->body.data + exchange_->received, missing});
  }
  std::memmove(inbox_.data(), unread_.data(), unread_.size());
  unread_ = {inbox_.data(), unread_.size()};
  channel_.read(std::span(inbox_).subspan(unread_.size()));
}

void Connection::on_read(size_t count) {
  is_reading_ = false;
  read_target_.reset();
  if (count == 0) {
    is_last_ = true;
    if (phase_ != Phase::Answering) close();
    return;
  }
  if (!reads_past_inbox_) unread_ = {unread_.data(), unread_.size() + count};
  if (reads_past_inbox_ && phase_ == Phase::Body) exchange_->received += count;
  advance();
}

void Connection::accept_head(HttpHead head) {
  Exchange& exchange = *exchange_;
  exchange.head = std::move(head);
  const HttpHead& given = exchange.head;
  phase_ = Phase::Body;
  is_last_ = is_last_ || is_surplus_ || !given.keeps_alive;
  try {
    const Call& call = exchange.call = route(given.method, given.target);
    if (call.verb == Verb::Infer) exchange.inference.emplace(service_);
    service_.authorise(call.verb, given.authorization);
    // An orchestrator would restart a server that is merely busy.
    if (is_surplus_ && call.verb != Verb::Live && call.verb != Verb::Ready) {
      refuse(Status::Overloaded, "the server has its limit of {} connections", service_.limits().connections);
    }
    if (given.is_from_web_page && (call.verb == Verb::Load || call.verb == Verb::Unload)) {
      refuse(Status::Forbidden, "a web page may not load or unload models");
    }
    if (!given.content_encoding.empty()) {
      refuse(Status::Compressed, "Content-Encoding {} is not served; send the body as it is",
             quote(given.content_encoding));
    }
    if (exchange.inference) exchange.inference->choose_model(call);
    exchange.body = service_.allocate(given.content_length, given.json_bytes.value_or(0), given.json_bytes.has_value());
  } catch (const std::exception&) {
    // Passing over the body keeps the connection, which matters most when many requests are refused.
    if (given.is_chunked || given.expects_continue || given.content_length > service_.limits().request_bytes) throw;
    exchange.refusal = current_failure();
    if (exchange.inference) exchange.inference->conclude(exchange.refusal->status());
  }
  if (!given.expects_continue) return;
  outbox_.push_back({"HTTP/1.1 100 Continue\r\n\r\n"});
  write_more();
}

bool Connection::take_body() {
  Exchange& exchange = *exchange_;
  if (exchange.head.is_chunked) {
    const bool is_whole = parser_.read_chunks(unread_, exchange.chunks);
    service_.charge(exchange.share, exchange.chunks.size() - exchange.received, exchange.received);
    exchange.received = exchange.chunks.size();
    if (is_whole) exchange.body.bytes = Bytes::own(std::move(exchange.chunks));
    return is_whole;
  }
  const size_t count = std::min<uint64_t>(unread_.size(), exchange.head.content_length - exchange.received);
  if (count > 0 && !exchange.refusal) std::memcpy(exchange.body.data + exchange.received, unread_.data(), count);
  unread_.remove_prefix(count);
  exchange.received += count;
  return exchange.received == exchange.head.content_length;
}

void Connection::dispatch() {
  Exchange& exchange = *exchange_;
  if (exchange.refusal) return answer_failure(*exchange.refusal);
  const Bytes& body = exchange.body.bytes;
  try {
    if (exchange.inference) {
      const std::optional<uint64_t> json_bytes = exchange.head.json_bytes;
      exchange.inference->start(json_bytes == 0U ? decode_raw_request(body, exchange.inference->model())
                                                 : decode_json_request(body, json_bytes.value_or(body.view.size())),
                                body, [this] { channel_.post([this] { answer_inference(); }); });
    } else if (touches_files(exchange.call.verb)) {
      decode_json_arguments(body.view, exchange.call);
      errands_.add([this, call = exchange.call] {
        channel_.post([this, result = try_to_answer(service_, call)] {
          is_working_ = false;
          answer(result);
        });
      });
    } else {
      return answer(try_to_answer(service_, exchange.call));
    }
    phase_ = Phase::Working;
    is_working_ = true;
  } catch (const std::exception&) {
    answer_failure(current_failure());
  }
}

void Connection::answer_inference() {
  is_working_ = false;
  if (phase_ == Phase::Closed) return exchange_.reset();
  try {
    Pieces body;
    const std::optional<size_t> json_bytes = encode_json_response(exchange_->inference->finish(), body);
    send(Status::Ok, std::move(body), json_bytes);
  } catch (const std::exception&) {
    answer_failure(current_failure());
  }
}

void Connection::answer(const Service::Answer& answer) {
  if (phase_ == Phase::Closed) return;
  Pieces body;
  body.tail() = answer.body;
  send(answer.status, std::move(body));
}

void Connection::answer_failure(const Failure& failure) { answer(as_answer(failure)); }

// Where the next request would begin is not known.
void Connection::abandon(const Failure& failure) {
  is_last_ = true;
  answer_failure(failure);
}

void Connection::send(Status status, Pieces body, std::optional<size_t> json_bytes) {
  Exchange& exchange = *exchange_;
  if (exchange.inference) exchange.inference->conclude(status);
  exchange.inference.reset();
  exchange.body = {};
  exchange.chunks = std::string();
  exchange.share.release();
  exchange.share.add(body.size());

  is_last_ = is_last_ || service_.health == Service::Health::Draining;
  const bool is_metrics = exchange.call.verb == Verb::Metrics && status == Status::Ok;
  const char* type = is_metrics ? "text/plain; version=0.0.4; charset=utf-8" : "application/json";
  std::string head =
      text("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n", static_cast<int>(status),
           info_of(status).phrase, json_bytes ? "application/octet-stream" : type, body.size(),
           is_last_ ? "close" : "keep-alive");
  if (json_bytes) head += text("Inference-Header-Content-Length: {}\r\n", *json_bytes);
  if (status == Status::Unauthenticated) head += "WWW-Authenticate: Bearer\r\n";
  outbox_.push_back(Bytes::own(head + "X-Content-Type-Options: nosniff\r\n\r\n"));
  if (exchange.head.method != "HEAD") {
    for (Bytes& piece : std::move(body).finish()) outbox_.push_back(std::move(piece));
  }
  enter(Phase::Answering, status == Status::TooSlow || is_surplus_ ? kShortLinger : service_.limits().client_time);
  write_more();
}

void Connection::write_more() {
  if (!std::exchange(is_writing_, true)) channel_.write(outbox_);
}

void Connection::on_written(size_t count) {
  is_writing_ = false;
  if (count == 0 || phase_ == Phase::Closed) return close();
  for (; count > 0 && count >= outbox_.front().view.size(); outbox_.pop_front()) count -= outbox_.front().view.size();
  if (!outbox_.empty()) {
    outbox_.front().view.remove_prefix(count);
    return write_more();
  }
  if (phase_ != Phase::Answering) return;
  exchange_.reset();
  if (is_last_) {
    // Closing with bytes unread would reset the connection, and the client might never see the answer.
    phase_ = Phase::Lingering;
    channel_.stop_writing();
  } else {
    enter(Phase::Idle, kLongestIdle);
  }
  advance();
}

void Connection::sweep(Clock::time_point now, bool is_draining) {
  if (is_draining) {
    is_last_ = true;
    if (phase_ == Phase::Idle || phase_ == Phase::Lingering) deadline_ = std::min(deadline_, now + kIdleWhileDraining);
  }
  if (now < deadline_ || phase_ == Phase::Working) return;
  if (phase_ != Phase::Head && phase_ != Phase::Body) return close();
  abandon({Status::TooSlow, text("the request did not arrive within {} s", service_.limits().client_time.count())});
}

void Connection::close() {
  if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
  channel_.close();
  if (!is_working_) return exchange_.reset();
  if (exchange_->inference) exchange_->inference->cancel();
}

}  // namespace lw::server
