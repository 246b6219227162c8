#include "server/http/connection.h"

#include "server/protocol/compression.h"
#include "server/protocol/json.h"
#include "server/protocol/raw_request.h"
#include "server/protocol/text_responses.h"
#include "server/text/calls.h"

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

Service::Answer as_answer(Verb verb, const Failure& failure) {
  return {failure.status(), encode_failure(verb, failure)};
}

std::string status_line(Status status, bool is_last) {
  return text("HTTP/1.1 {} {}\r\nConnection: {}\r\nX-Content-Type-Options: nosniff\r\n", static_cast<int>(status),
              info_of(status).phrase, is_last ? "close" : "keep-alive");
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
    if (given.is_from_web_page && changes_server(call.verb)) {
      refuse(Status::Forbidden, "a web page may not load or unload models, or share memory");
    }
    if (!given.content_encoding.empty() && !is_known_encoding(given.content_encoding)) {
      refuse(Status::Compressed, "Content-Encoding {} is not served; use gzip, deflate or none",
             quote(given.content_encoding));
    }
    if (exchange.inference && !service_.repository().awaits_loading(call.model)) exchange.inference->choose_model(call);
    exchange.body = service_.allocate(given.content_length, given.json_bytes.value_or(0), given.json_bytes.has_value());
  } catch (const std::exception&) {
    if (takes_text(exchange.call.verb)) service_.unplaced.record({current_failure().status()});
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

void Connection::inflate_body() {
  Exchange& exchange = *exchange_;
  const auto admit = [&](size_t bytes, size_t bytes_so_far) { service_.charge(exchange.share, bytes, bytes_so_far); };
  exchange.body.bytes = decompress(exchange.body.bytes.view, admit);
}

void Connection::dispatch() {
  Exchange& exchange = *exchange_;
  if (exchange.refusal) return answer_failure(*exchange.refusal);
  try {
    if (!exchange.head.content_encoding.empty() && !exchange.body.bytes.view.empty()) inflate_body();
    if (exchange.inference) return start_inference();
    if (takes_text(exchange.call.verb)) {
      const TextClient client{
          [&exchange] { return exchange.has_left.load(); },
          [this](std::string event) { channel_.post([this, event = std::move(event)] { send_event(event, false); }); }};
      return work_apart([this, &exchange, client] {
        return Service::Answer{Status::Ok, answer_text(service_, exchange.call.verb, exchange.body.bytes.view, client)};
      });
    }
    if (exchange.head.method == "POST") decode_json_arguments(exchange.body.bytes.view, exchange.call);
    const auto work = [this, &exchange] { return service_.answer(exchange.call, Format::Json); };
    return service_.takes_long(exchange.call) ? work_apart(work) : answer(work());
  } catch (const std::exception&) {
    answer_failure(current_failure());
  }
}

// NOLINTNEXTLINE(misc-no-recursion): only by way of another thread
void Connection::start_inference() {
  Exchange& exchange = *exchange_;
  const Bytes& body = exchange.body.bytes;
  if (service_.repository().awaits_loading(exchange.call.model)) {
    return work_apart([this, &exchange] {
      service_.repository().load_on_demand(exchange.call.model);
      return Service::Answer();
    });
  }
  exchange.inference->choose_model(exchange.call);
  const std::optional<uint64_t> json_bytes = exchange.head.json_bytes;
  exchange.inference->start(json_bytes == 0U ? decode_raw_request(body, exchange.inference->model())
                                             : decode_json_request(body, json_bytes.value_or(body.view.size())),
                            body, errands_, [this] { channel_.post([this] { answer_inference(); }); });
  phase_ = Phase::Working;
  is_working_ = true;
}

// For an inference, the work is only what must come before it.
void Connection::work_apart(std::function<Service::Answer()> work) {
  errands_.add([this, work = std::move(work), verb = exchange_->call.verb] {
    Service::Answer result;
    try {
      result = work();
    } catch (const std::exception&) {
      result = as_answer(verb, current_failure());
    }
    channel_.post([this, result = std::move(result)] {
      is_working_ = false;
      if (phase_ == Phase::Closed) return exchange_.reset();
      if (!exchange_->inference || result.status != Status::Ok) return answer(result);
      try {
        start_inference();
      } catch (const std::exception&) {
        answer_failure(current_failure());
      }
    });
  });
  phase_ = Phase::Working;
  is_working_ = true;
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
  if (exchange_->streams) return send_event(answer.body, true);
  Pieces body;
  body.tail() = answer.body;
  send(answer.status, std::move(body));
}

void Connection::answer_failure(const Failure& failure) { answer(as_answer(exchange_->call.verb, failure)); }

// Where the next request would begin is not known.
void Connection::abandon(const Failure& failure) {
  is_last_ = true;
  answer_failure(failure);
}

void Connection::send(Status status, Pieces body, std::optional<size_t> json_bytes) {
  Exchange& exchange = *exchange_;
  // Clients that list several encodings do so by habit, and tensors hardly shrink.
  const bool compresses =
      exchange.inference && status == Status::Ok && is_known_encoding(exchange.head.accepted_encoding);
  if (compresses) body = compress(std::move(body), exchange.head.accepted_encoding);
  if (exchange.inference) exchange.inference->conclude(status);
  exchange.inference.reset();
  exchange.body = {};
  exchange.chunks = std::string();
  exchange.share.release();
  exchange.share.add(body.size());

  is_last_ = is_last_ || service_.health == Service::Health::Draining;
  const bool is_metrics = exchange.call.verb == Verb::Metrics && status == Status::Ok;
  const char* type = is_metrics ? "text/plain; version=0.0.4; charset=utf-8" : "application/json";
  std::string head = text("{}Content-Type: {}\r\nContent-Length: {}\r\n", status_line(status, is_last_),
                          json_bytes ? "application/octet-stream" : type, body.size());
  if (compresses) head += text("Content-Encoding: {}\r\n", exchange.head.accepted_encoding);
  if (json_bytes) head += text("Inference-Header-Content-Length: {}\r\n", *json_bytes);
  if (status == Status::Unauthenticated) head += "WWW-Authenticate: Bearer\r\n";
  outbox_.push_back(Bytes::own(head + "\r\n"));
  if (exchange.head.method != "HEAD") {
    for (Bytes& piece : std::move(body).finish()) outbox_.push_back(std::move(piece));
  }
  enter(Phase::Answering, status == Status::TooSlow || is_surplus_ ? kShortLinger : service_.limits().client_time);
  write_more();
}

void Connection::send_event(std::string_view event, bool is_final) {
  if (phase_ == Phase::Closed) return;
  Exchange& exchange = *exchange_;
  const bool is_chunked = exchange.head.takes_chunks;
  if (outbox_.empty()) {
    deadline_ = after(service_.limits().client_time);
    exchange.share.release();
  }
  if (!std::exchange(exchange.streams, true)) {
    is_last_ = is_last_ || !is_chunked || service_.health == Service::Health::Draining;
    outbox_.push_back(
        Bytes::own(text("{}Content-Type: text/event-stream\r\nCache-Control: no-cache\r\n{}\r\n",
                        status_line(Status::Ok, is_last_), is_chunked ? "Transfer-Encoding: chunked\r\n" : "")));
  }
  std::string data = text("data: {}\n\n", event);
  if (is_chunked) data = text("{:x}\r\n{}\r\n{}", data.size(), data, is_final ? "0\r\n\r\n" : "");
  exchange.share.add(data.size());
  outbox_.push_back(Bytes::own(std::move(data)));
  if (is_final) phase_ = Phase::Answering;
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
  if (now < deadline_ || (phase_ == Phase::Working && !(exchange_->streams && is_writing_))) return;
  if (phase_ != Phase::Head && phase_ != Phase::Body) return close();
  abandon({Status::TooSlow, text("the request did not arrive within {} s", service_.limits().client_time.count())});
}

void Connection::close() {
  if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
  channel_.close();
  if (!is_working_) return exchange_.reset();
  exchange_->has_left = true;
  if (exchange_->inference) exchange_->inference->cancel();
}

}  // namespace lw::server
