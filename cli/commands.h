// The subcommands. Each gives the exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os.h"
#include "cli/settings.h"

namespace lw::cli {

struct RunOptions {
  std::string model;
  std::vector<std::string> inputs;  // NAME=FILE
  std::string output_folder;
  Settings settings;
};

int run(const RunOptions& options);

struct InspectOptions {
  std::string model;
  std::string precision = "default";
};

int inspect(const InspectOptions& options);

struct PlanOptions {
  std::vector<std::string> models;
  std::vector<std::string> dims;  // NAME=MAX
  std::string precision = "default";
  std::string budget;  // these two are empty unless given
  std::string json;
};

int plan_memory(const PlanOptions& options);

struct BenchOptions {
  std::vector<std::string> models;
  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> dims;    // NAME=SIZE or NAME=LOW:HIGH
  std::vector<int> threads{1};
  int beside_threads = 16;
  bool watch_memory = false;
  bool profile = false;
  std::string compare = "values";
  Settings settings;
  std::optional<double> seconds;  // this and the rest are empty unless given
  std::optional<int64_t> requests;
  std::optional<double> warm_up;
  std::optional<double> tolerance;
  std::string beside;
  std::string against;  // ORT's library
  std::string against_model;
  std::optional<double> against_seconds;
  std::vector<std::string> setups;
  std::string trace;
  std::string json;
};

int bench(const BenchOptions& options);

struct ServeOptions {
  std::vector<std::string> paths;
  Settings settings;
  std::string host = "127.0.0.1";
  bool allow_loading = false;
  bool allow_shared_memory = false;
  bool on_demand = false;
  bool warm = false;
  std::vector<std::string> dims;  // NAME=SIZE. This and the rest are empty unless given
  std::optional<double> poll;
  std::optional<double> idle_timeout;
  std::string http_port;
  std::string grpc_port;
  std::string tls_certificate;
  std::string tls_key;
  std::string token_file;
  std::string max_request_size;
  std::string max_buffered;
  std::optional<int64_t> max_queue;
  std::optional<int64_t> max_connections;
  std::optional<double> client_timeout;
  std::optional<double> drain_timeout;
};

int serve(const ServeOptions& given);

// Loads and warms what `serve` would, for the cache.
int prepare(const ServeOptions& given);

// Throws Unsupported, saying what is missing.
SharedLibrary open_server();

struct ExecOptions {
  std::vector<std::string> command;
  bool cpu = false;
  bool host_memory = false;
  std::string device;  // these three are empty unless given
  std::string memory_budget;
  std::string precision;
};

[[noreturn]] void exec(const ExecOptions& options);

// Throws File where it is missing.
std::filesystem::path find_plugin();

int doctor(const std::string& ort_library);

// What bench runs, under this name, in each side's own process.
constexpr const char* kBenchSideCommand = "bench-side";
[[noreturn]] void bench_side();

}  // namespace lw::cli
