#include <laneway/laneway.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <new>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace lw::cli {
namespace {

constexpr int kWrongUsage = 2;

// Each use takes one word, so that MODEL may follow it.
template <typename T>
CLI::Option* add_repeatable(CLI::App& command, const char* name, std::vector<T>& values, const char* type,
                            const char* purpose) {
  return command.add_option(name, values, purpose)->type_name(type)->allow_extra_args(false);
}

// Reads "--input a=1.npy b=2.npy" as two uses of --input. CLI11 wants the words last first.
std::vector<std::string> words_to_parse(int argc, char** argv) {
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const bool after_input = words.size() >= 2 && words[words.size() - 2] == "--input";
    if (after_input && !word.starts_with('-') && word.find('=') != std::string::npos) words.emplace_back("--input");
    words.push_back(word);
  }
  return {words.rbegin(), words.rend()};
}

CLI::App* add_command(CLI::App& app, const char* name, const char* purpose, std::string& model,
                      std::string& precision) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->add_option("MODEL", model, "An ONNX file")->type_name("FILE")->required();
  command->add_option("--precision", precision, "default (the model's types, TF32 allowed), fp32, fp16 or bf16")
      ->type_name("P");
  return command;
}

void add_device(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "auto (default), cuda, cuda:N, cpu or reference")->type_name("D");
}

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  CLI::App* command = add_command(app, "run", "Run a model on .npy files", options.model, options.precision);
  add_device(*command, options.device);
  add_repeatable(*command, "--input", options.inputs, "NAME=FILE.npy", "Once for each input");
  command->add_option("--output-dir", options.output_folder, "Where to write NAME.npy for each output")
      ->type_name("DIR")
      ->required();
  return command;
}

CLI::App* add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App* command =
      add_command(app, "bench", "Measure throughput, latency and device memory", options.model, options.precision);
  add_device(*command, options.device);
  add_repeatable(*command, "--threads", options.threads, "N,N", "How many threads send requests (default 1)")
      ->delimiter(',');
  add_repeatable(*command, "--dim", options.dims, "NAME=SIZE",
                 "The size of a free dimension (default 1 for a first axis, else 128)");
  add_repeatable(*command, "--input", options.inputs, "NAME=FILE.npy", "In place of a generated input");
  command->add_option("--seconds", options.seconds, "How long each measurement takes (default 1.5)")->type_name("S");
  command->add_option("--json", options.json, "Also write the results here")->type_name("FILE");
  CLI::Option* against = command->add_option("--against", options.against, "Compare with this build of ONNX Runtime")
                             ->type_name("LIBONNXRUNTIME");
  command->add_option("--against-model", options.against_model, "What ONNX Runtime runs, such as a copy in fp16")
      ->type_name("FILE")
      ->needs(against);
  add_repeatable(*command, "--setups", options.setups, "NAME,NAME",
                 "Of ONNX Runtime: shared, sessions, expert (default all)")
      ->delimiter(',')
      ->needs(against);
  return command;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Runs ONNX models on a GPU for many callers at once.", "laneway");
  app.set_version_flag("--version", text("laneway {}", laneway_version()));
  app.require_subcommand(0, 1);

  RunOptions run_options;
  InspectOptions inspect_options;
  BenchOptions bench_options;
  const CLI::App* run_command = add_run(app, run_options);
  const CLI::App* inspect_command = add_command(app, "inspect", "Show a model's inputs, outputs and kernels",
                                                inspect_options.model, inspect_options.precision);
  const CLI::App* bench_command = add_bench(app, bench_options);
  const CLI::App* side_command = app.add_subcommand(kBenchSideCommand)->group("");

  try {
    app.parse(words_to_parse(argc, argv));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    print_error(text("{}; see --help", printable(error.what())));
    return kWrongUsage;
  }

  if (run_command->parsed()) return run(run_options);
  if (inspect_command->parsed()) return inspect(inspect_options);
  if (bench_command->parsed()) return bench(bench_options);
  if (side_command->parsed()) bench_side();
  print_error("expected a subcommand: run, inspect or bench; see --help");
  return kWrongUsage;
}

}  // namespace
}  // namespace lw::cli

int main(int argc, char** argv) {
  try {
    return lw::cli::dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    lw::cli::print_error("out of host memory");
  } catch (const std::exception& error) {
    lw::cli::print_error(error.what());
  }
  return 1;
}
