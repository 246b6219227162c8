#include "server/models/repository.h"

#include "base/log.h"
#include "server/models/signature.h"
#include "server/protocol/json.h"

namespace lw::server {
namespace {

constexpr int kDefaultMaxBatch = 64;
constexpr int kMostBatchRows = 1 << 16;  // that the runtime takes

// The command line comes first. ONNX Runtime's providers have no 16-bit mode, and only CUDA's has TF32 to turn off.
std::string choose_precision(const std::string& commanded, const std::string& configured, const std::string& device) {
  const bool is_engine = device.starts_with("cuda") || device == "reference";
  const bool can_honour = is_engine || (configured == "fp32" && (device == "cpu" || device == "ort:CUDA"));
  return commanded == "default" && !configured.empty() && can_honour ? configured : commanded;
}

void log_config(const Source& source, const std::string& precision) {
  const ModelConfig& config = source.config;
  const std::string name = quote(source.name);
  if (!config.precision.empty()) {
    log(LogLevel::Notice, text("{}: config.pbtxt chooses the precision {}{}", name, config.precision,
                               precision == config.precision ? "" : ", which --precision or --device overrides"));
  }
  if (!config.ignored.empty()) {
    log(LogLevel::Notice, text("{}: these settings of config.pbtxt are ignored{}: {}", name,
                               config.precision.empty() ? "" : " otherwise", join(config.ignored)));
  }
  if (const auto* specific = std::get_if<SpecificVersions>(&config.version_policy)) {
    for (const int64_t version : specific->versions) {
      if (source.versions.contains(version)) continue;
      log(LogLevel::Warning, text("{}: version_policy asks for version {}, which has no ONNX file", name, version));
    }
  }
}

}  // namespace

ServedModel Repository::open(const Source& source, int64_t version) const {
  if (!is_utf8(source.name)) fail(ErrorKind::InvalidModel, "its name is not UTF-8");
  const ModelConfig& config = source.config;
  laneway::ModelOptions options = options_.model;
  if (config.max_batch_size > 0) options.max_batch = std::min(*config.max_batch_size, kMostBatchRows);
  options.precision = choose_precision(options.precision, config.precision, runtime_.device());
  const int max_batch = options.max_batch > 0 ? options.max_batch : kDefaultMaxBatch;
  ServedModel served{.model = runtime_.load(source.versions.at(version).path, options),
                     .facts = {source.name, std::to_string(version), config.version_policy, config.parameters},
                     .max_queue = options_.limits.queue,
                     .timeout_microseconds = config.timeout_microseconds};
  // Triton counts only the requests that wait, so those of a running batch come on top.
  if (config.max_queue_size > 0) served.max_queue = std::min(served.max_queue, config.max_queue_size + max_batch);
  describe_tensors(served.model, config, max_batch, served.facts);
  if (options_.warms) warm(served);
  return served;
}

void Repository::warm(const ServedModel& served) const {
  std::vector<laneway::NamedShape> shapes;
  for (const laneway::TensorInfo& input : served.model.inputs()) {
    if (input.dtype == laneway::DType::Optional) continue;
    Shape shape = input.shape.value_or(Shape{});
    bool is_known = input.shape.has_value();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const std::string& name : {input.dim_names[axis], text("{}.shape[{}]", input.name, axis)}) {
        if (shape[axis] < 0 && options_.dims.contains(name)) shape[axis] = options_.dims.at(name);
      }
      if (shape[axis] < 0 && axis == 0) shape[axis] = 1;
      is_known = is_known && shape[axis] >= 0;
    }
    if (!is_known) {
      return log(LogLevel::Warning,
                 text("{} is not warmed: --dim does not give every size of input {}, [{}]", quote(served.facts.name),
                      quote(input.name), join(input.dim_names, ", ", quote)));
    }
    shapes.push_back({input.name, shape});
  }
  served.model.warm(shapes);
}

Repository::LoadResult Repository::load_source(const Source& source, bool keeps_unchanged) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[source.name];
  entry.tried = source;
  lock.unlock();

  const std::string name = quote(source.name);
  std::vector<std::string> failures;
  bool has_bad_file = false;
  if (source.refusal.empty()) {
    log_config(source, choose_precision(options_.model.precision, source.config.precision, runtime_.device()));
  } else {
    failures.push_back(text("cannot load {}: {}", name, source.refusal));
  }
  std::map<int64_t, Version> versions;
  std::vector<int64_t> loaded;
  for (const auto& [number, file] : source.versions) {
    const auto old = entry.versions.find(number);
    const bool is_same = old != entry.versions.end() && old->second.file == file && old->second.config == source.config;
    if (is_same && keeps_unchanged) {
      versions.insert(*old);
      continue;
    }
    try {
      ServedModel served = open(source, number);
      served.usage = entry.usage;
      served.version_usage = entry.version_usage.try_emplace(number, std::make_shared<Usage>()).first->second;
      versions[number] = {std::make_shared<const ServedModel>(std::move(served)), file, source.config};
      loaded.push_back(number);
    } catch (const ConfigError& error) {
      failures.push_back(text("cannot load version {} of {}: {}", number, name, error.what()));
    } catch (const std::exception& error) {
      failures.push_back(text("cannot load version {} of {}: {}", number, name, error.what()));
      has_bad_file = true;
    }
  }
  if (!failures.empty()) versions.insert(entry.versions.begin(), entry.versions.end());

  lock.lock();
  entry.versions.swap(versions);
  entry.reason = join(failures, "; ");
  entry.is_withdrawn = entry.is_withdrawn && entry.versions.empty();
  lock.unlock();
  for (const int64_t number : loaded) log(LogLevel::Notice, text("serving version {} of {}", number, name));
  return {entry.reason, has_bad_file};
}

void Repository::withdraw(const std::string& name, bool by_client) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(name);
  const std::map<int64_t, Version> versions = std::exchange(entry.versions, {});
  entry.reason = by_client ? "it was unloaded" : "its files are gone";
  entry.is_withdrawn = by_client;
  entry.tried = {};
  lock.unlock();
  if (!versions.empty()) log(LogLevel::Notice, text("no longer serving {}", quote(name)));
}

void Repository::load_all(bool (*should_stop)()) {
  const std::lock_guard lock(loading_);
  const Listing listing = list_sources(options_.paths);
  for (const std::filesystem::path& folder : listing.skipped) {
    log(LogLevel::Warning, text("{} is left out, since no version has an ONNX file", quote(folder.string())));
  }
  const bool is_fixed = !options_.allows_loading && options_.poll_time == Seconds::zero();
  if (listing.sources.empty() && is_fixed) {
    fail(ErrorKind::File, "found no model in {}; expected NAME.onnx or NAME/1/model.onnx",
         join(options_.paths, ", ", quote));
  }
  for (const Source& source : listing.sources) {
    if (should_stop()) break;
    const auto [reason, has_bad_file] = load_source(source, false);
    const bool leaves_nothing = is_fixed && &source == &listing.sources.back() && served().empty();
    if (has_bad_file || leaves_nothing) fail(ErrorKind::InvalidModel, "{}", reason);
    if (!reason.empty()) log(LogLevel::Warning, reason);
  }
  last_poll_ = listing.sources;
  is_starting_ = false;
}

void Repository::load(const std::string& name) {
  const std::lock_guard lock(loading_);
  const std::vector<Source> sources = list_sources(options_.paths).sources;
  const auto source = std::ranges::find(sources, name, &Source::name);
  if (source == sources.end()) refuse(Status::NotFound, "the repository has no model {}", quote(name));
  const std::string reason = load_source(*source, false).reason;
  if (!reason.empty()) refuse(Status::Invalid, "{}", reason);
}

void Repository::unload(const std::string& name) {
  const std::lock_guard lock(loading_);
  if (!entries_.contains(name)) refuse(Status::NotFound, "no model {} has been loaded", quote(name));
  withdraw(name, true);
}

void Repository::poll() {
  const std::lock_guard lock(loading_);
  std::vector<Source> sources;
  try {
    sources = list_sources(options_.paths).sources;
    last_poll_error_.clear();
  } catch (const std::exception& error) {
    if (std::exchange(last_poll_error_, error.what()) != error.what()) log(LogLevel::Warning, error.what());
    return;
  }
  for (const auto& [name, entry] : entries_) {
    const auto is_gone = [&name = name](const auto& list) {
      return std::ranges::count(list, name, &Source::name) == 0;
    };
    if (!entry.versions.empty() && is_gone(sources) && is_gone(last_poll_)) withdraw(name, false);
  }
  for (const Source& source : sources) {
    const auto entry = entries_.find(source.name);
    const bool is_settled = entry != entries_.end() && (entry->second.is_withdrawn || entry->second.tried == source);
    if (is_settled || std::ranges::count(last_poll_, source) == 0) continue;
    const std::string reason = load_source(source, true).reason;
    if (!reason.empty()) log(LogLevel::Warning, reason);
  }
  last_poll_ = std::move(sources);
}

const Repository::Entry& Repository::served_entry(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry != entries_.end() && !entry->second.versions.empty()) return entry->second;
  if (is_starting_) refuse(Status::Unavailable, "the server is still loading its models");
  if (entry != entries_.end()) {
    const std::string& reason = entry->second.reason;
    refuse(Status::NotFound, "{} is not served: {}", quote(name), reason.empty() ? "it is being loaded" : reason);
  }
  std::vector<std::string> names;
  for (const auto& [other, known] : entries_) {
    if (!known.versions.empty()) names.push_back(other);
  }
  refuse(Status::NotFound, "there is no model {}{}", quote(name),
         names.empty() ? "" : text("; did you mean {}?", quote(nearest(name, names))));
}

std::shared_ptr<const ServedModel> Repository::find(const std::string& name, const std::string& version) const {
  const std::shared_lock lock(mutex_);
  const std::map<int64_t, Version>& versions = served_entry(name).versions;
  if (version.empty()) return versions.rbegin()->second.served;
  for (const auto& [number, known] : versions) {
    if (known.served->facts.version == version) return known.served;
  }
  const bool is_one = versions.size() == 1;
  refuse(Status::NotFound, "{} {} of {} {} served, not {}", is_one ? "version" : "versions",
         join(versions, ", ", [](const auto& known) { return std::to_string(known.first); }), quote(name),
         is_one ? "is" : "are", quote(version));
}

ServedModels Repository::find_all(const std::string& name, const std::string& version) const {
  if (!version.empty()) return {find(name, version)};
  const std::shared_lock lock(mutex_);
  ServedModels models;
  for (const auto& [number, known] : served_entry(name).versions) models.push_back(known.served);
  return models;
}

ServedModels Repository::served() const {
  const std::shared_lock lock(mutex_);
  ServedModels models;
  for (const auto& [name, entry] : entries_) {
    for (const auto& [number, known] : entry.versions) models.push_back(known.served);
  }
  return models;
}

std::vector<IndexEntry> Repository::index(bool only_ready) const {
  const std::vector<Source> sources = only_ready ? std::vector<Source>{} : list_sources(options_.paths).sources;
  std::map<std::pair<std::string, int64_t>, IndexEntry> found;
  const std::shared_lock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    for (const auto& [number, known] : entry.versions) {
      found[{name, number}] = {name, std::to_string(number), true, entry.reason};
    }
  }
  for (const Source& source : sources) {
    const auto entry = entries_.find(source.name);
    const bool is_known = entry != entries_.end();
    // A model of one version has one row, also while its successor waits or has failed.
    if (is_known && !entry->second.versions.empty() && source.versions.size() <= 1) continue;
    std::string reason = is_known ? entry->second.reason : source.refusal;
    if (reason.empty()) reason = "it has not been loaded";
    if (source.versions.empty()) found[{source.name, 0}] = {source.name, "", false, reason};
    for (const auto& [number, file] : source.versions) {
      found.try_emplace({source.name, number}, IndexEntry{source.name, std::to_string(number), false, reason});
    }
  }
  std::vector<IndexEntry> entries;
  entries.reserve(found.size());
  for (auto& [key, entry] : found) entries.push_back(std::move(entry));
  return entries;
}

}  // namespace lw::server
