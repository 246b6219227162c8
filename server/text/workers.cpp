#include "server/text/workers.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/os.h"
#include "server/protocol/failure.h"

namespace lw::server {
namespace {

constexpr int kMostWorkers = 8;

// Python's start, and a large tokenizer.json.
constexpr Seconds kTimeToOpen{60};

}  // namespace

// It speaks one line of JSON each way, over a socket that is its standard input.
class TextWorkers::Worker {
 public:
  Worker() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) refuse_to_start("Python", errno);
    std::string python = environment("LANEWAY_PYTHON").value_or("python3");
    std::string script = (module_folder() / "laneway-text" / "worker.py").string();
    const std::array<char*, 3> arguments{python.data(), script.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const int code = posix_spawnp(&process_, python.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket_ = ends[0];
    if (code == 0) return;
    close(socket_);
    refuse_to_start(python, code);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
    close(socket_);
  }

  // An idle one says nothing, unless its socket has closed.
  bool has_ended() const {
    pollfd wanted{socket_, POLLIN, 0};
    return poll(&wanted, 1, 0) > 0;
  }

  // After it has thrown, the worker is of no more use.
  nlohmann::json ask(nlohmann::json message, const std::shared_ptr<const TextFiles>& files, Seconds patience) {
    std::erase_if(known_, [&](const auto& model) {
      if (model.second.expired()) message["forget"].push_back(model.first);
      return model.second.expired();
    });
    if (!files) return exchange(message, kTimeToOpen);
    if (!known_.contains(files->number)) {
      nlohmann::json reply =
          exchange({{"function", "load"}, {"model", files->number}, {"files", files->contents}}, kTimeToOpen);
      if (reply.contains("error")) return reply;
      known_[files->number] = files;
    }
    message["model"] = files->number;
    return exchange(message, patience);
  }

 private:
  nlohmann::json exchange(const nlohmann::json& message, Seconds patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const auto await = [&](int16_t event) {
      const std::chrono::duration<double, std::milli> left = deadline - std::chrono::steady_clock::now();
      pollfd wanted{socket_, event, 0};
      if (poll(&wanted, 1, static_cast<int>(std::max(left.count(), 0.0))) == 0)
        refuse(Status::DeadlineExceeded, "the tokenizer or the chat template took over {} s", patience.count());
    };
    const std::string line = message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
    for (std::string_view rest = line; !rest.empty();) {
      await(POLLOUT);
      rest.remove_prefix(checked(send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
    }
    std::string reply;
    while (!reply.ends_with('\n')) {
      await(POLLIN);
      reply.append(block_.data(), checked(recv(socket_, block_.data(), block_.size(), MSG_DONTWAIT)));
    }
    return nlohmann::json::parse(reply);
  }

  [[noreturn]] static void refuse_to_start(const std::string& python, int code) {
    refuse(Status::Unavailable, "cannot start {} for the tokenizer: {}; LANEWAY_PYTHON names the Python to use",
           printable(python), std::generic_category().message(code));
  }

  static size_t checked(ssize_t count) {
    if (count > 0) return count;
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    refuse(Status::Unavailable, "the tokenizer's process has ended; try again");
  }

  pid_t process_ = 0;
  int socket_ = -1;
  std::map<uint64_t, std::weak_ptr<const TextFiles>> known_;
  std::array<char, 65536> block_{};
};

TextWorkers::TextWorkers(Seconds patience)
    : patience_(patience), spare_places_(std::clamp(usable_cores() / 2, 2, kMostWorkers)) {
  idle_.reserve(kMostWorkers);
}

TextWorkers::~TextWorkers() = default;

// Null is the right to start one.
std::unique_ptr<TextWorkers::Worker> TextWorkers::take() {
  std::unique_lock lock(mutex_);
  given_back_.wait(lock, [&] { return !idle_.empty() || spare_places_ > 0; });
  if (idle_.empty()) {
    --spare_places_;
    return nullptr;
  }
  std::unique_ptr<Worker> worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

void TextWorkers::give_back(std::unique_ptr<Worker> worker) {
  const std::lock_guard lock(mutex_);
  if (worker) {
    idle_.push_back(std::move(worker));
  } else {
    ++spare_places_;
  }
  given_back_.notify_one();
}

nlohmann::json TextWorkers::call(const char* function, nlohmann::json arguments,
                                 const std::shared_ptr<const TextFiles>& files) {
  nlohmann::json reply;
  std::unique_ptr<Worker> worker = take();
  try {
    if (!worker || worker->has_ended()) worker = std::make_unique<Worker>();
    reply = worker->ask({{"function", function}, {"arguments", std::move(arguments)}}, files, patience_);
  } catch (const std::exception&) {
    give_back(nullptr);
    throw;
  }
  give_back(std::move(worker));
  if (reply.contains("error")) throw Failure(Status::Invalid, reply["error"]);
  return std::move(reply["result"]);
}

}  // namespace lw::server
