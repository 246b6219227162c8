#include <laneway/laneway.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <new>

#include "base/decimal.h"
#include "base/format.h"
#include "base/process.h"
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

// Reads "--input a=1.npy b=2.npy" as two uses of --input, and --dim likewise. CLI11 wants the words last first.
std::vector<std::string> words_to_parse(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (const std::string& word : arguments) {
    const std::string option = words.size() >= 2 ? words[words.size() - 2] : "";
    const bool is_assignment = !word.starts_with('-') && word.find('=') != std::string::npos;
    if (is_assignment && (option == "--input" || option == "--dim")) words.push_back(option);
    words.push_back(word);
  }
  return {words.rbegin(), words.rend()};
}

// `models` is a string, or a vector of them.
template <typename Models>
CLI::App* add_command(CLI::App& app, const char* name, const char* purpose, Models& models, std::string& precision) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->add_option("MODEL", models, "An ONNX file")->type_name("FILE")->required();
  command->add_option("--precision", precision, "default (the model's types, TF32 allowed), fp32, fp16 or bf16")
      ->type_name("P");
  return command;
}

void add_ort_library(CLI::App& command, std::string& path) {
  command.add_option("--ort-library", path, "The ONNX Runtime behind cpu and ort:PROVIDER")
      ->type_name("LIBONNXRUNTIME");
}

void add_settings(CLI::App& command, Settings& settings) {
  command
      .add_option("--device", settings.device,
                  "auto (default), cuda, cuda:N, cuda:N,M, cuda:all, cpu, ort:PROVIDER or reference")
      ->type_name("D");
  command.add_option("--memory-budget", settings.memory_budget, "The most device memory, such as 2GiB")
      ->type_name("SIZE");
  command.add_flag("--deterministic", settings.deterministic, "No batching, splitting or tuning, for equal bits");
  command.add_flag("--no-fallback", settings.no_fallback, "Fail rather than run any operator on ONNX Runtime");
  add_ort_library(command, settings.ort_library);
  add_repeatable(command, "--provider-option", settings.provider_options, "KEY=VALUE", "For ort:PROVIDER's provider");
}

void add_json(CLI::App& command, std::string& path) {
  command.add_option("--json", path, "Also write the results here")->type_name("FILE");
}

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  CLI::App* command = add_command(app, "run", "Run a model on .npy files", options.model, options.settings.precision);
  add_settings(*command, options.settings);
  add_repeatable(*command, "--input", options.inputs, "NAME=FILE.npy", "Once for each input");
  command->add_option("--output-dir", options.output_folder, "Where to write NAME.npy for each output")
      ->type_name("DIR")
      ->required();
  return command;
}

CLI::App* add_plan(CLI::App& app, PlanOptions& options) {
  CLI::App* command = add_command(app, "plan", "Tell the device memory that models need, without a GPU", options.models,
                                  options.precision);
  add_repeatable(*command, "--dim", options.dims, "NAME=MAX", "The largest size of each free dimension");
  command
      ->add_option("--budget,--memory-budget", options.budget, "Tell what this budget serves; fail if it is too small")
      ->type_name("SIZE");
  add_json(*command, options.json);
  return command;
}

void add_bench_traffic(CLI::App& command, BenchOptions& options) {
  add_repeatable(command, "--threads", options.threads, "N,N", "How many threads send requests (default 1)")
      ->delimiter(',');
  add_repeatable(command, "--dim", options.dims, "NAME=SIZE",
                 "The size of a free dimension (default 1 for a first axis, else 128), or LOW:HIGH for random sizes");
  add_repeatable(command, "--input", options.inputs, "NAME=FILE.npy",
                 "In place of a generated input; requests take turns at several files");
  command.add_option("--seconds", options.seconds, "How long each measurement takes (default 1.5)")->type_name("S");
  command.add_option("--requests", options.requests, "Stop after this many requests instead")->type_name("N");
  command
      .add_option("--warm-up", options.warm_up, "The most seconds of warming up (default 10, or 0 with random sizes)")
      ->type_name("S");
  CLI::Option* beside =
      command.add_option("--beside", options.beside, "A model that keeps the device busy meanwhile")->type_name("FILE");
  command.add_option("--beside-threads", options.beside_threads, "How many threads call that model (default 16)")
      ->type_name("N")
      ->needs(beside);
}

void add_bench_peer(CLI::App& command, BenchOptions& options) {
  CLI::Option* against = command.add_option("--against", options.against, "Compare with this build of ONNX Runtime")
                             ->type_name("LIBONNXRUNTIME");
  command.add_option("--against-model", options.against_model, "What ONNX Runtime runs, such as a copy in fp16")
      ->type_name("FILE")
      ->needs(against);
  command.add_option("--against-seconds", options.against_seconds, "In place of --seconds, for ONNX Runtime")
      ->type_name("S")
      ->needs(against);
  add_repeatable(command, "--setups", options.setups, "NAME,NAME",
                 "Of ONNX Runtime: shared, sessions, expert (default all)")
      ->delimiter(',')
      ->needs(against);
}

CLI::App* add_bench(CLI::App& app, BenchOptions& options) {
  Settings& settings = options.settings;
  CLI::App* command =
      add_command(app, "bench", "Measure throughput, latency and device memory", options.models, settings.precision);
  add_settings(*command, settings);
  command->add_option("--max-batch", settings.max_batch, "The most rows that requests merge into (default 64)")
      ->type_name("N");
  command->add_option("--priority", settings.priority, "Over --beside: low, normal (default) or high")->type_name("P");
  add_bench_traffic(*command, options);
  command->add_flag("--watch-memory", options.watch_memory,
                    "Read device memory every millisecond, from before loading");
  command->add_flag("--profile", options.profile, "Time each kernel, and show the costliest");
  command->add_option("--trace", options.trace, "Write a timeline for Perfetto")->type_name("FILE");
  command->add_option("--compare", options.compare, "How outputs are checked: values (default), cosine or rows")
      ->type_name("HOW");
  command->add_option("--tolerance", options.tolerance, "The largest error that passes, in place of the default")
      ->type_name("E");
  add_json(*command, options.json);
  add_bench_peer(*command, options);
  return command;
}

void add_serve_access(CLI::App& command, ServeOptions& options) {
  const auto add = [&](const char* name, std::string& value, const char* type, const char* purpose) {
    return command.add_option(name, value, purpose)->type_name(type);
  };
  add("--host", options.host, "ADDRESS", "Where to listen (default 127.0.0.1, this machine only)");
  add("--http-port", options.http_port, "N", "Also for /metrics (default 8000); 0 picks a free one; or off");
  add("--grpc-port", options.grpc_port, "N", "Likewise (default 8001)");
  CLI::Option* certificate = add("--tls-certificate", options.tls_certificate, "FILE", "A PEM chain, for both ports");
  certificate->needs(add("--tls-key", options.tls_key, "FILE", "Its private key")->needs(certificate));
  add("--token-file", options.token_file, "FILE", "Holds the bearer token that all calls but health checks must give");
  command.add_flag("--allow-loading", options.allow_loading, "Let clients load and unload the repository's models");
  command.add_flag("--allow-shared-memory", options.allow_shared_memory,
                   "Let clients give tensors in system or CUDA shared memory");
  // An unset variable in a script must not turn protection off.
  for (const char* name : {"--tls-certificate", "--tls-key", "--token-file"}) {
    command.get_option(name)->check([](const std::string& path) { return path.empty() ? "the path is empty" : ""; });
  }
}

void add_serve_limits(CLI::App& command, ServeOptions& options) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* purpose) {
    command.add_option(name, value, purpose)->type_name(type);
  };
  add("--max-queue", options.max_queue, "N", "Requests that wait or run, for each model (default 256)");
  add("--max-request-size", options.max_request_size, "SIZE", "Of one request (default 64MiB)");
  add("--max-buffered", options.max_buffered, "SIZE", "Of all requests and responses in memory (default 1GiB)");
  add("--max-connections", options.max_connections, "N", "HTTP connections, and gRPC calls (default 1024 each)");
  add("--client-timeout", options.client_timeout, "S", "To send a request, or take a response (default 30)");
  add("--drain-timeout", options.drain_timeout, "S", "For requests to end after SIGTERM (default 30)");
}

CLI::App* add_served_models(CLI::App& app, const char* name, const char* purpose, ServeOptions& options) {
  Settings& settings = options.settings;
  CLI::App* command = add_command(app, name, purpose, options.paths, settings.precision);
  command->get_option("MODEL")
      ->description("An ONNX file, a model's folder, or a folder of those, such as a Triton repository")
      ->type_name("PATH");
  add_settings(*command, settings);
  command->add_option("--max-batch", settings.max_batch, "The most rows that requests merge into (default 64)")
      ->type_name("N");
  add_repeatable(*command, "--dim", options.dims, "NAME=SIZE", "The size to warm for (default 1 for a first axis)");
  return command;
}

CLI::App* add_serve(CLI::App& app, ServeOptions& options) {
  CLI::App* command = add_served_models(app, "serve", "Serve models by the protocols of KServe v2 and OpenAI", options);
  command->get_option("--dim")->needs(
      command->add_flag("--warm", options.warm, "Tune each model before it takes requests"));
  CLI::Option* on_demand = command->add_flag(
      "--on-demand", options.on_demand, "Load a model at its first request, and take idle ones off the GPU for room");
  command->add_option("--idle-timeout", options.idle_timeout, "Take them off after this long anyway")
      ->type_name("S")
      ->needs(on_demand);
  command->add_option("--poll", options.poll, "Look this often for new versions and models")->type_name("S");
  add_serve_access(*command, options);
  add_serve_limits(*command, options);
  return command;
}

CLI::App* add_exec(CLI::App& app, ExecOptions& options) {
  CLI::App* command =
      app.add_subcommand("exec", "Run a program that uses ONNX Runtime, with Laneway for its CUDA provider");
  command->footer("The program and its arguments follow --.");
  command->add_flag("--cpu", options.cpu, "Also take the models for which it asks for the CPU");
  command->add_flag("--host-memory", options.host_memory, "Faster, for a program that binds no GPU memory");
  command->add_option("--device", options.device, "cuda:N or reference; by default, the GPU that it asks for")
      ->type_name("D");
  command->add_option("--memory-budget", options.memory_budget, "The most device memory, such as 2GiB")
      ->type_name("SIZE");
  command->add_option("--precision", options.precision, "default, fp32, fp16 or bf16; by default, as it asks")
      ->type_name("P");
  return command;
}

// The program's own words must not be parsed.
std::vector<std::string> take_command(std::vector<std::string>& arguments) {
  const auto dashes = std::ranges::find(arguments, "--");
  if (dashes == arguments.end() || arguments[0] != "exec") return {};
  std::vector<std::string> command(dashes + 1, arguments.end());
  arguments.erase(dashes, arguments.end());
  return command;
}

// Values come from scripts with Windows' line ends and from arithmetic in floats, and CLI11 would read 010 as octal.
void normalise_values(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (type == "N" || type == "N,N") {
      option->transform([](const std::string& value) {
        const std::optional<int64_t> number = parse_integer<int64_t>(trim_spaces(value));
        return number ? std::to_string(*number) : std::string(trim_spaces(value));
      });
    } else if (type == "S" || type == "E" || type == "P" || type == "D" || type == "HOW" || type == "NAME,NAME") {
      option->transform([](const std::string& value) { return std::string(trim_spaces(value)); });
    }
  }
}

int dispatch(int argc, char** argv) {
  CLI::App app("Runs ONNX models on a GPU for many callers at once.", "laneway");
  app.allow_windows_style_options(false);  // a path may start with a slash
  app.set_version_flag("--version", text("laneway {}", laneway_version()));
  app.require_subcommand(0, 1);

  RunOptions run_options;
  InspectOptions inspect_options;
  PlanOptions plan_options;
  BenchOptions bench_options;
  ServeOptions serve_options;
  std::vector<std::string> arguments = program_arguments(argc, argv);
  ExecOptions exec_options{take_command(arguments)};
  std::string ort_library;
  const CLI::App* run_command = add_run(app, run_options);
  const CLI::App* inspect_command = add_command(app, "inspect", "Show a model's inputs, outputs and kernels",
                                                inspect_options.model, inspect_options.precision);
  const CLI::App* plan_command = add_plan(app, plan_options);
  const CLI::App* bench_command = add_bench(app, bench_options);
  const CLI::App* serve_command = add_serve(app, serve_options);
  const CLI::App* prepare_command =
      add_served_models(app, "prepare", "Compile and tune models into the cache", serve_options);
  const CLI::App* exec_command = add_exec(app, exec_options);
  const CLI::App* generate_command =
      app.add_subcommand("generate", "Continue a prompt; only in the Python package's command")->allow_extras();
  const CLI::App* quantize_command =
      app.add_subcommand("quantize", "Lower a model's precision inside a tolerance; likewise")->allow_extras();
  CLI::App* doctor_command = app.add_subcommand("doctor", "Show the driver and the libraries, and what is missing");
  add_ort_library(*doctor_command, ort_library);
  const CLI::App* side_command = app.add_subcommand(kBenchSideCommand)->group("");
  for (CLI::App* command : app.get_subcommands({})) normalise_values(*command);

  try {
    app.parse(words_to_parse(arguments));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    print_error(text("{}; see --help", printable(error.what())));
    return kWrongUsage;
  }

  if (std::ranges::any_of(arguments, [](const std::string& word) { return word.starts_with("hf://"); })) {
    print_error("hf:// needs the Python package's command: pip install 'laneway[text]'");
    return 1;
  }
  if (run_command->parsed()) return run(run_options);
  if (inspect_command->parsed()) return inspect(inspect_options);
  if (plan_command->parsed()) return plan_memory(plan_options);
  if (bench_command->parsed()) return bench(bench_options);
  if (serve_command->parsed()) return serve(serve_options);
  if (prepare_command->parsed()) return prepare(serve_options);
  if (exec_command->parsed() && exec_options.command.empty()) {
    print_error("expected `laneway exec [OPTIONS] -- PROGRAM ARGS...`");
    return kWrongUsage;
  }
  if (exec_command->parsed()) exec(exec_options);
  if (generate_command->parsed()) {
    print_error("generate needs a tokenizer, which the Python package's command has: pip install 'laneway[text]'");
    return 1;
  }
  if (quantize_command->parsed()) {
    print_error("quantize is in the Python package's command: pip install 'laneway[quantize]'");
    return 1;
  }
  if (doctor_command->parsed()) return doctor(ort_library);
  if (side_command->parsed()) bench_side();
  print_error(
      "expected a subcommand: run, inspect, plan, bench, serve, prepare, exec, generate, quantize or doctor; see "
      "--help");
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
