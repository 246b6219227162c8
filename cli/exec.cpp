// Runs a program with a library preloaded, and a hook on Python's path, that give its sessions the plugin.
#include <algorithm>
#include <fstream>
#include <random>

#include "base/log.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/companions.h"
#include "ort_plugin/names.h"
#include "runtime/options.h"

namespace lw::cli {
namespace {

namespace fs = std::filesystem;

fs::path require_companion(const char* name) {
  if (std::optional<fs::path> path = find_companion(name)) return *std::move(path);
  fail(ErrorKind::File, "{} is not beside the command or in its folder of libraries", name);
}

// The variable's list, with `first` in front.
std::string prepended(const char* variable, const fs::path& first, std::string_view separators) {
  if (first.string().find_first_of(separators) != std::string::npos) {
    fail(ErrorKind::Unsupported, "{} cannot hold {}; install Laneway under a path without any of {}", variable,
         quote(first.string()), quote(separators));
  }
  const std::optional<std::string> rest = environment(variable);
  return rest ? text("{}:{}", first.string(), *rest) : first.string();
}

// What the program's processes say of their models. ort_plugin/report.h writes it.
class ModelLog {
 public:
  ModelLog()
      : path_(fs::temp_directory_path() /
              text("laneway-exec-{:x}{:x}", std::random_device()(), std::random_device()())) {
    write_file_atomically(path_, "");
    file_.open(path_);
  }

  const fs::path& path() const { return path_; }

  // A server may never end, so the line comes once the program has stopped loading.
  void tick() {
    if (!read()) print_taken();
  }

  void finish() {
    read();
    print_taken();
    if (!has_taken_)
      log(LogLevel::Notice,
          text("took no model: {}", reasons_.empty() ? std::string(kNoSession) : join(reasons_, "; ")));
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

 private:
  static constexpr const char* kNoSession = "the program opened none with a shared library of ONNX Runtime";

  // Whether there was anything new.
  bool read() {
    bool has_news = false;
    for (std::string line; std::getline(file_, line); has_news = true) {
      std::vector<std::string>& list = line.starts_with('+') ? taken_ : reasons_;
      line.erase(0, 1);
      if (std::ranges::count(list, line) == 0 && std::ranges::count(printed_, line) == 0) list.push_back(line);
    }
    file_.clear();
    return has_news;
  }

  void print_taken() {
    if (taken_.empty()) return;
    log(LogLevel::Notice, text("took {}", join(taken_)));
    has_taken_ = true;
    std::ranges::move(std::exchange(taken_, {}), std::back_inserter(printed_));
  }

  fs::path path_;
  std::ifstream file_;
  std::vector<std::string> taken_;
  std::vector<std::string> printed_;
  std::vector<std::string> reasons_;
  bool has_taken_ = false;
};

// So that a wrong value stops the command, and not the program somewhere in its work.
void check_values(const ExecOptions& options) {
  if (!options.precision.empty()) parse_model_options({{{"precision", options.precision}}});
  if (!options.memory_budget.empty()) parse_runtime_options({{{"memory_budget", options.memory_budget}}});
  if (!options.device.empty() &&
      parse_runtime_options({{{"device", options.device}}}).device.kind == DeviceChoice::Kind::Ort)
    fail(ErrorKind::InvalidArgument, "--device: expected one of the engine's, such as cuda:0, got {}",
         quote(options.device));
}

}  // namespace

fs::path find_plugin() { return require_companion(plugin::kPluginFile); }

void exec(const ExecOptions& options) {
  if (kOnWindows) fail(ErrorKind::Unsupported, "`laneway exec` runs only on Linux");
  check_values(options);
  std::map<std::string, std::string> variables{
      {"LD_PRELOAD", prepended("LD_PRELOAD", require_companion(plugin::kPreloadFile), ": ")},
      {"PYTHONPATH", prepended("PYTHONPATH", require_companion(plugin::kPythonHookFolder), ":")},
      {plugin::kExecPlugin, find_plugin().string()},
      {"LANEWAY_DEVICE", options.device.empty() ? environment("LANEWAY_DEVICE").value_or("auto") : options.device},
      {"LANEWAY_MEMORY_BUDGET", options.memory_budget},
      {plugin::kExecPrecision, options.precision},
      {plugin::kExecCpu, options.cpu ? "1" : ""},
      {plugin::kExecHostMemory, options.host_memory ? "1" : ""}};
  std::erase_if(variables, [](const auto& variable) { return variable.second.empty(); });
  ModelLog report;
  variables[plugin::kExecReport] = report.path().string();
  run_in_place(
      options.command, variables, [&] { report.tick(); }, [&] { report.finish(); });
}

}  // namespace lw::cli
