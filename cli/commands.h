// The subcommands. Each gives the exit status, or throws.
#pragma once

#include <string>
#include <vector>

namespace lw::cli {

struct RunOptions {
  std::string model;
  std::vector<std::string> inputs;  // NAME=FILE
  std::string output_folder;
  std::string device = "auto";
  std::string precision = "default";
};

int run(const RunOptions& options);

struct InspectOptions {
  std::string model;
  std::string precision = "default";
};

int inspect(const InspectOptions& options);

struct BenchOptions {
  std::string model;
  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> dims;    // NAME=SIZE
  std::vector<int> threads{1};
  double seconds = 1.5;
  std::string device = "auto";
  std::string precision = "default";
  std::string against;  // ORT's library; this and the rest are empty unless given
  std::string against_model;
  std::vector<std::string> setups;
  std::string json;
};

int bench(const BenchOptions& options);

// What bench runs, under this name, in each side's own process.
constexpr const char* kBenchSideCommand = "bench-side";
[[noreturn]] void bench_side();

}  // namespace lw::cli
