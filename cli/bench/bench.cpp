#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <set>

#include "base/log.h"
#include "cli/arguments.h"
#include "cli/bench/accuracy.h"
#include "cli/bench/comparison.h"
#include "cli/bench/side_process.h"
#include "cli/bench/workload.h"
#include "cli/commands.h"
#include "ort/library.h"
#include "runtime/options.h"

namespace lw::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostThreads = 1024;
constexpr double kMostSeconds = 3600;

std::vector<int> thread_counts(const BenchOptions& options) {
  const std::set<int> counts(options.threads.begin(), options.threads.end());
  if (counts.empty() || *counts.begin() < 1 || *counts.rbegin() > kMostThreads) {
    fail(ErrorKind::InvalidArgument, "--threads is {}; expected 1 to {}", join(options.threads, ","), kMostThreads);
  }
  return {counts.begin(), counts.end()};
}

double seconds_of(const BenchOptions& options) {
  if (options.seconds > 0 && options.seconds <= kMostSeconds) return options.seconds;
  fail(ErrorKind::InvalidArgument, "--seconds is {}; expected more than 0 and at most {}", options.seconds,
       kMostSeconds);
}

// A Runtime would also choose the device, but it would leave this process with a context on the GPU being measured.
void choose_device(const std::string& name, Report& report) {
  using Kind = DeviceChoice::Kind;
  const DeviceChoice choice = parse_runtime_options(std::array{Option{"device", name}}).device;
  report.device = choice.kind == Kind::Reference ? "reference" : "cpu";
  if (choice.kind == Kind::Cpu || choice.kind == Kind::Reference) return;
  try {
    report.gpu = describe_gpu(choice.ordinal);
    report.device = text("cuda:{}", choice.ordinal);
  } catch (const Error& error) {
    if (choice.kind != Kind::Auto || error.kind() != ErrorKind::DeviceUnavailable) throw;
    log(LogLevel::Notice, text("using the cpu device: {}", error.what()));
  }
}

std::vector<std::string> choose_setups(const BenchOptions& options, bool has_gpu) {
  if (options.against.empty()) return {};
  std::vector<std::string> setups{"shared", "sessions", "expert"};
  for (const std::string& setup : options.setups) {
    if (std::ranges::count(setups, setup) == 0) {
      fail(ErrorKind::InvalidArgument, "there is no set-up {}; expected shared, sessions or expert", quote(setup));
    }
    if (setup == "expert" && !has_gpu) fail(ErrorKind::InvalidArgument, "the expert set-up needs a cuda device");
  }
  if (!has_gpu) setups.pop_back();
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

// The loader would look for a bare file name in its own folders only.
std::string library_path(const std::string& name) {
  std::error_code ignored;
  return fs::exists(name, ignored) ? fs::absolute(name).string() : name;
}

// Before the minutes of measuring.
void check_json_path(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || !fs::is_directory(fs::absolute(path).parent_path(), ignored)) {
    fail(ErrorKind::File, "cannot write {}: expected a file in a folder that exists", printable(path.string()));
  }
}

void write_json(const std::string& path, const Report& report) {
  std::ofstream file(path);
  if (file) file << to_json(report) << std::flush;
  if (!file) fail(ErrorKind::File, "cannot write {}: {}", printable(path), std::generic_category().message(errno));
}

std::vector<TensorInfo> with_shapes_of(const std::vector<Tensor>& tensors, std::vector<TensorInfo> declared) {
  for (size_t i = 0; i < declared.size(); ++i) {
    declared[i].has_shape = true;
    declared[i].shape = tensors[i].shape;
  }
  return declared;
}

}  // namespace

int bench(const BenchOptions& options) {
  const Precision precision = parse_precision(options.precision);
  Job job{.precision = options.precision, .thread_counts = thread_counts(options), .seconds = seconds_of(options)};
  Report report{.model = options.model, .precision = options.precision, .seconds = job.seconds};
  if (!options.json.empty()) check_json_path(options.json);

  const onnx::Model model = onnx::read_file(options.model);
  const std::vector<TensorInfo>& inputs = model.signature.inputs;
  const Workload workload(inputs, read_inputs(options.inputs, inputs), options.dims);
  job.tolerance = report.tolerance = tolerance_for(working_type(model, precision), precision);

  if (!options.against_model.empty()) report.against_model = options.against_model;
  const std::string ort_model = report.against_model.value_or(options.model);
  const ort::Library* library = nullptr;
  if (!options.against.empty()) {
    check_comparable(model, onnx::read_file(ort_model), precision);
    job.ort_library = library_path(options.against);
    library = &ort::Library::open(job.ort_library);
    report.ort_version = library->version();
  }

  choose_device(options.device, report);
  job.device = report.device;
  if (report.gpu) job.gpu = report.gpu->ordinal;
  const std::vector<std::string> setups = choose_setups(options, report.gpu.has_value());

  job.examples.resize(job.thread_counts.back() * kExamplesPerThread);
  for (size_t i = 0; i < job.examples.size(); ++i) job.examples[i].inputs = workload.request(i);
  report.inputs = with_shapes_of(job.examples[0].inputs, inputs);
  report.batch = workload.batch();
  report.oracle = consult_oracle(model, library, job.examples);

  print_heading(report);
  const auto measure = [&](const std::string& side) {
    job.side = side;
    job.model = side == "laneway" ? options.model : ort_model;
    return run_side(job);
  };
  compare_sides(setups, measure,
                [&](const Result& result) { print_result(report, report.results.emplace_back(result)); });
  if (!options.json.empty()) write_json(options.json, report);
  return report.ok() ? 0 : 1;
}

}  // namespace lw::cli
