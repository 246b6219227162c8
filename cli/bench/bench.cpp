#include <algorithm>
#include <array>
#include <laneway/laneway.hpp>
#include <set>

#include "base/log.h"
#include "base/paths.h"
#include "cli/arguments.h"
#include "cli/bench/accuracy.h"
#include "cli/bench/check.h"
#include "cli/bench/comparison.h"
#include "cli/bench/oracle.h"
#include "cli/bench/side_process.h"
#include "cli/commands.h"
#include "cli/json_file.h"
#include "ort/library.h"
#include "runtime/options.h"

namespace lw::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr double kDefaultSeconds = 1.5;
constexpr double kMostSeconds = 3600;
constexpr int64_t kMostRequests = 100'000'000;
constexpr double kMostTolerance = 0.5;
constexpr double kOracleSeconds = 0.5;
constexpr double kOracleSecondsWhereShapesVary = 2;

template <typename Number>
Number within(const char* option, Number value, Number most) {
  if (value > 0 && value <= most) return value;
  fail(ErrorKind::InvalidArgument, "{} is {}; expected more than 0 and at most {}", option, value, most);
}

Job job_of(const BenchOptions& options) {
  Job job{.side = "laneway",
          .models = options.models,
          .inputs = options.inputs,
          .dims = options.dims,
          .settings = options.settings,
          .ort_library = library_path(options.against),
          .warm_up_seconds = options.warm_up,
          .watch_memory = options.watch_memory,
          .profile = options.profile,
          .diagnoses = true,
          .trace = options.trace,
          .metric = parse_metric(options.compare)};
  for (const int threads : std::set(options.threads.begin(), options.threads.end())) {
    job.thread_counts.push_back(within("--threads", threads, kMostThreads));
  }
  if (!options.beside.empty()) {
    job.models.push_back(options.beside);
    job.beside_threads = within("--beside-threads", options.beside_threads, kMostThreads);
  }
  if (options.requests) job.limits.requests = within("--requests", *options.requests, kMostRequests);
  if (options.seconds || !options.requests) {
    job.limits.seconds = within("--seconds", options.seconds.value_or(kDefaultSeconds), kMostSeconds);
  }
  if (options.against_seconds) within("--against-seconds", *options.against_seconds, kMostSeconds);
  if (options.warm_up && *options.warm_up != 0) within("--warm-up", *options.warm_up, kMostSeconds);
  if (options.tolerance) within("--tolerance", *options.tolerance, kMostTolerance);

  // A mistake in these shows now, rather than as the failure of Laneway's side.
  job.settings.for_runtime();
  const std::string max_batch = std::to_string(job.settings.max_batch == 0 ? 1 : job.settings.max_batch);
  parse_model_options(std::array{Option{"priority", job.settings.priority}, Option{"max_batch", max_batch}});
  return job;
}

// A Runtime would also choose the device, but it would leave this process with a context on the GPU being measured.
void choose_device(Report& report) {
  using Kind = DeviceChoice::Kind;
  Settings& settings = report.job.settings;
  const DeviceChoice choice = parse_runtime_options(std::array{Option{"device", settings.device}}).device;
  if (choice.kind == Kind::SeveralCuda) fail(ErrorKind::InvalidArgument, "bench measures one GPU, such as cuda:0");
  try {
    if (choice.kind == Kind::Auto || choice.kind == Kind::Cuda) {
      report.gpu = describe_gpu(choice.ordinal);
      report.job.gpu = choice.ordinal;
      settings.device = text("cuda:{}", choice.ordinal);
    }
  } catch (const Error& error) {
    if (choice.kind != Kind::Auto || error.kind() != ErrorKind::DeviceUnavailable) throw;
    log(LogLevel::Notice, text("using the cpu device: {}", error.what()));
    settings.device = "cpu";
  }
  // A device that runs on ORT stands against the same build of it.
  const bool runs_on_ort = !report.gpu && choice.kind != Kind::Reference;
  if (runs_on_ort && report.job.profile) {
    fail(ErrorKind::InvalidArgument, "--profile times the engine's kernels, so it needs a cuda or reference device");
  }
  if (runs_on_ort && settings.ort_library.empty()) settings.ort_library = report.job.ort_library;
}

std::vector<std::string> choose_setups(const BenchOptions& options, const Report& report) {
  if (options.against.empty()) return {};
  const bool allows_expert = report.gpu && report.workloads.size() == 1 && !report.workloads[0].varies();
  std::vector<std::string> setups{"shared", "sessions", "expert"};
  for (const std::string& setup : options.setups) {
    if (std::ranges::count(setups, setup) == 0) {
      fail(ErrorKind::InvalidArgument, "there is no set-up {}; expected shared, sessions or expert", quote(setup));
    }
    if (setup == "expert" && !allows_expert) {
      fail(ErrorKind::InvalidArgument, "the expert set-up needs a cuda device, and one model at fixed shapes");
    }
  }
  if (!allows_expert) setups.pop_back();
  if (!options.setups.empty()) {
    std::erase_if(setups, [&](const std::string& setup) { return std::ranges::count(options.setups, setup) == 0; });
  }
  return setups;
}

void check_comparable(const onnx::Model& ours, const onnx::Model& theirs, Precision precision) {
  const auto list = [](const Signature& signature) {
    const auto describe = [](const TensorInfo& info) { return text("{} {}", name_of(info.dtype), quote(info.name)); };
    return text("({}) -> ({})", join(signature.inputs, ", ", describe), join(signature.outputs, ", ", describe));
  };
  if (list(ours.signature) != list(theirs.signature)) {
    fail(ErrorKind::InvalidArgument,
         "--against-model needs the model's own inputs and outputs (convert with keep_io_types): expected {}, got {}",
         list(ours.signature), list(theirs.signature));
  }
  const DType our_type = working_type(ours, precision);
  const DType their_type = working_type(theirs, Precision::Default);
  if (our_type != their_type) {
    fail(ErrorKind::InvalidArgument,
         "Laneway would compute in {0} and ONNX Runtime in {1}; to compare at equal precision, change --precision or "
         "give a copy of the model in {0} with --against-model",
         name_of(our_type), name_of(their_type));
  }
}

// Settles what the sides run, and how near their outputs must be.
void examine_models(const BenchOptions& options, Report& report) {
  const Precision precision = parse_precision(options.settings.precision);
  if (!options.against_model.empty()) {
    if (report.job.models.size() > 1) fail(ErrorKind::InvalidArgument, "--against-model needs a single model");
    report.against_model = options.against_model;
  }
  for (const std::string& path : report.job.models) {
    const onnx::Model model = onnx::read_file(path_of(path));
    const double tolerance = tolerance_for(report.job.metric, working_type(model, precision), precision);
    report.checks.tolerance = std::max(report.checks.tolerance, options.tolerance.value_or(tolerance));
    if (options.against.empty()) continue;
    check_comparable(model, report.against_model ? onnx::read_file(path_of(*report.against_model)) : model, precision);
  }
  if (!options.against.empty()) report.ort_version = ort::Library::open(report.job.ort_library).version();
}

Job job_for(const std::string& side, Job job, const BenchOptions& options, Oracle& oracle) {
  if (side == job.side) return job;
  job.side = side;
  job.profile = false;
  job.diagnoses = false;
  if (!options.against_model.empty()) job.models = {options.against_model};
  if (options.against_seconds) job.limits.seconds = options.against_seconds;
  for (size_t number = 0; side == "expert" && number < job.thread_counts.back() * kExamplesPerThread; ++number) {
    job.right_outputs.push_back(oracle.outputs_of({0, number}));
  }
  return job;
}

}  // namespace

int bench(const BenchOptions& options) {
  check_json_path(options.json);
  check_json_path(options.trace);
  Report report{.job = job_of(options), .checks = {.compare = options.compare}};
  const std::vector<Workload> workloads = workloads_of(report.job);
  report.workloads = workloads;
  examine_models(options, report);
  choose_device(report);
  const std::vector<std::string> setups = choose_setups(options, report);

  Oracle oracle(report.job, workloads);
  const auto right_outputs = [&](RequestId request) -> const Tensors& { return oracle.outputs_of(request); };
  Checker checker(report.job, workloads, right_outputs, report.checks.tolerance,
                  std::ranges::any_of(workloads, &Workload::varies) ? kOracleSecondsWhereShapesVary : kOracleSeconds);
  const auto measure = [&](const std::string& side) {
    std::vector<Outcome> outcomes = run_side(job_for(side, report.job, options, oracle));
    for (Outcome& outcome : outcomes) {
      if (!outcome.figures) continue;
      oracle.prepare();
      checker.check(outcome);
    }
    return outcomes;
  };

  print_heading(report);
  compare_sides(setups, measure,
                [&](const Result& result) { print_result(report, report.results.emplace_back(result)); });
  report.checks.oracle = oracle.name();
  report.checks.separation = oracle.separation();
  print_checks(report.checks);
  if (!options.json.empty()) write_json(options.json, to_json(report));
  return report.ok() ? 0 : 1;
}

}  // namespace lw::cli
