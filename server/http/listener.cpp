// The sockets of HTTP. Each thread has its own event loop and its own connections, so they share no lock.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>

#include "server/http/connection.h"
#include "server/text_file.h"

namespace lw::server {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

// Past the limit, this many more connections are told so. Any further one is closed without a word.
constexpr size_t kMostSurplus = 64;
constexpr size_t kMostPiecesAWrite = 16;

std::optional<asio::ssl::context> load_tls(const Options& options) {
  if (options.tls_key.empty()) return std::nullopt;
  asio::ssl::context tls(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  ErrorCode error;
  tls.use_certificate_chain(asio::buffer(read_text_file(options.tls_certificate)), error);
  if (!error) tls.use_private_key(asio::buffer(read_text_file(options.tls_key)), asio::ssl::context::pem, error);
  if (error) fail(ErrorKind::InvalidArgument, "cannot use the TLS certificate and its key: {}", error.message());
  return tls;
}

class Client final : public Channel {
 public:
  Client(Socket socket, std::unique_ptr<Share> place, bool is_surplus, std::optional<asio::ssl::context>& tls,
         Service& service, Errands& errands)
      : socket_(std::move(socket)), place_(std::move(place)), connection_(*this, service, errands, is_surplus) {
    ErrorCode ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    if (tls) secure_.emplace(socket_, *tls);
  }

  void begin() {
    if (!secure_) return connection_.begin();
    is_greeting_ = true;
    secure_->async_handshake(asio::ssl::stream_base::server, [this](const ErrorCode& error) {
      is_greeting_ = false;
      return error ? connection_.close() : connection_.begin();
    });
  }

  Connection& connection() { return connection_; }
  bool has_ended() const { return !is_greeting_ && connection_.has_ended(); }

  void read(std::span<char> into) override {
    const asio::mutable_buffer buffer(into.data(), into.size());
    const auto done = [this](const ErrorCode& error, size_t count) { connection_.on_read(error ? 0 : count); };
    return secure_ ? secure_->async_read_some(buffer, done) : socket_.async_read_some(buffer, done);
  }

  void write(const std::deque<Bytes>& pieces) override {
    std::array<asio::const_buffer, kMostPiecesAWrite> buffers;
    for (size_t i = 0; i < std::min(pieces.size(), buffers.size()); ++i) {
      buffers.at(i) = {pieces[i].view.data(), pieces[i].view.size()};
    }
    const auto done = [this](const ErrorCode& error, size_t count) { connection_.on_written(error ? 0 : count); };
    return secure_ ? secure_->async_write_some(buffers, done) : socket_.async_write_some(buffers, done);
  }

  void stop_writing() override {
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }

  void close() override {
    ErrorCode ignored;
    socket_.close(ignored);
    place_.reset();
  }

  void post(std::function<void()> task) override { asio::post(executor_, std::move(task)); }

 private:
  Socket socket_;
  const Executor executor_ = socket_.get_executor();
  std::optional<asio::ssl::stream<Socket&>> secure_;
  bool is_greeting_ = false;
  std::unique_ptr<Share> place_;  // among the connections
  Connection connection_;
};

struct Loop {
  asio::io_context events{1};
  Timer timer{events};
  std::list<Client> clients;
  std::optional<Clock::time_point> drain_deadline;
  std::thread thread;

  // The loop runs out of work when this stops.
  void sweep() {
    const Clock::time_point now = Clock::now();
    for (Client& client : clients) {
      if (drain_deadline && now >= *drain_deadline) client.connection().close();
      client.connection().sweep(now, drain_deadline.has_value());
    }
    clients.remove_if([](const Client& client) { return client.has_ended(); });
    if (drain_deadline && clients.empty()) return;
    timer.expires_after(kBetweenSweeps);
    timer.async_wait([this](const ErrorCode& /*error*/) { sweep(); });
  }
};

class HttpListener final : public Transport {
 public:
  HttpListener(Service& service, const Options& options, int threads)
      : service_(service),
        tls_(load_tls(options)),
        loops_(threads),
        acceptor_(loops_[0].events),
        pause_(loops_[0].events) {
    try {
      const Tcp::endpoint endpoint(asio::ip::make_address(options.host), static_cast<uint16_t>(*options.http_port));
      acceptor_.open(endpoint.protocol());
      acceptor_.set_option(asio::socket_base::reuse_address(true));
      acceptor_.bind(endpoint);
      acceptor_.listen();
      address_ = join_address(endpoint.address().to_string(), acceptor_.local_endpoint().port());
    } catch (const boost::system::system_error& error) {
      fail(ErrorKind::InvalidArgument, "cannot listen for HTTP on {}: {}",
           printable(join_address(options.host, *options.http_port)), error.code().message());
    }
    accept();
    for (Loop& loop : loops_) {
      loop.sweep();
      loop.thread = std::thread([&loop] { loop.events.run(); });
    }
  }

  ~HttpListener() override {
    if (!is_draining_) drain(Clock::now());
    for (Loop& loop : loops_) loop.thread.join();
  }

  std::string address() const override { return address_; }

  // Through the accepting loop, so that each loop has been given all its clients by the time that it hears of this.
  void drain(Clock::time_point deadline) override {
    is_draining_ = true;
    asio::post(loops_[0].events, std::function<void()>([this, deadline] {
                 ErrorCode ignored;
                 acceptor_.close(ignored);
                 for (Loop& loop : loops_) {
                   asio::post(loop.events,
                              std::function<void()>([&loop, deadline] { loop.drain_deadline = deadline; }));
                 }
               }));
  }

 private:
  void accept() {
    Loop& loop = loops_[accepted_++ % loops_.size()];
    const auto socket = std::make_shared<Socket>(loop.events);
    acceptor_.async_accept(*socket, [this, &loop, socket](const ErrorCode& error) {
      if (!acceptor_.is_open()) return;
      if (error) {  // such as too many open files
        pause_.expires_after(kBetweenSweeps);
        return pause_.async_wait([this](const ErrorCode& /*error*/) { accept(); });
      }
      asio::post(loop.events, std::function<void()>([this, &loop, socket] { welcome(loop, std::move(*socket)); }));
      accept();
    });
  }

  void welcome(Loop& loop, Socket socket) {
    auto place = std::make_unique<Share>(service_.http_connections);
    const bool is_surplus = !place->try_add(1, service_.limits().connections);
    if (is_surplus) place = std::make_unique<Share>(surplus_);
    if (is_surplus && !place->try_add(1, kMostSurplus)) return;
    loop.clients.emplace_back(std::move(socket), std::move(place), is_surplus, tls_, service_, errands_).begin();
  }

  Service& service_;
  std::optional<asio::ssl::context> tls_;
  std::atomic<size_t> surplus_ = 0;
  std::vector<Loop> loops_;
  asio::basic_socket_acceptor<Tcp, Executor> acceptor_;
  Timer pause_;
  size_t accepted_ = 0;
  std::string address_;
  bool is_draining_ = false;
  Errands errands_;  // they post to the loops, so they end first
};

}  // namespace

std::unique_ptr<Transport> listen_for_http(Service& service, const Options& options, int threads) {
  return std::make_unique<HttpListener>(service, options, threads);
}

}  // namespace lw::server
