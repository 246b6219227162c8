#include "server/models/repository.h"

#include "base/log.h"

namespace lw::server {
namespace {

constexpr int kDefaultMaxBatch = 64;

// Empty for a value that the protocol cannot carry.
std::optional<TensorFacts> facts_of(const laneway::TensorInfo& declared) {
  const bool is_optional = declared.dtype == laneway::DType::Optional;
  const laneway::TensorInfo& tensor = is_optional ? *declared.element : declared;
  const auto dtype = static_cast<DType>(tensor.dtype);
  if (datatype_of(dtype) == nullptr) return std::nullopt;
  return TensorFacts{declared.name, dtype, tensor.shape.value_or(Shape{-1}), is_optional};
}

void describe_tensors(ServedModel& served) {
  ModelFacts& facts = served.facts;
  for (const laneway::TensorInfo& input : served.model.inputs()) {
    const std::optional<TensorFacts> tensor = facts_of(input);
    if (!tensor) {
      fail(ErrorKind::Unsupported, "input {} is a {}, which the protocol cannot carry", quote(input.name),
           laneway::name_of(input.dtype));
    }
    facts.inputs.push_back(*tensor);
  }
  const std::vector<laneway::TensorInfo>& outputs = served.model.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<TensorFacts> tensor = facts_of(outputs[i])) {
      facts.outputs.push_back(*tensor);
      served.output_positions.push_back(i);
    } else {
      log(LogLevel::Warning, text("{}: output {} is left out, since the protocol cannot carry a {}", quote(facts.name),
                                  quote(outputs[i].name), laneway::name_of(outputs[i].dtype)));
    }
  }
  if (facts.outputs.empty()) fail(ErrorKind::Unsupported, "the protocol can carry none of its outputs");
}

// To Triton's clients that means a free first axis everywhere, and a further axis in each input.
bool has_batch_axis(const ModelFacts& facts) {
  const auto starts_free = [](const TensorFacts& tensor) { return !tensor.shape.empty() && tensor.shape[0] < 0; };
  const auto has_rows = [&](const TensorFacts& tensor) { return starts_free(tensor) && tensor.shape.size() > 1; };
  return std::ranges::all_of(facts.inputs, has_rows) && std::ranges::all_of(facts.outputs, starts_free);
}

}  // namespace

std::shared_ptr<const ServedModel> Repository::open(const Source& source, std::shared_ptr<Usage> usage) const {
  if (!source.problem.empty()) fail(ErrorKind::InvalidModel, "{}", source.problem);
  if (!source.config.ignored.empty()) {
    log(LogLevel::Notice, text("{}: these settings of config.pbtxt are ignored: {}", quote(source.name),
                               join(source.config.ignored, ", ", printable)));
  }
  laneway::ModelOptions options = options_.model;
  const std::optional<int> configured = source.config.max_batch_size;
  if (configured > 0) options.max_batch = *configured;
  ServedModel served{runtime_.load(source.file, options), {source.name, source.version}, {}, std::move(usage)};
  describe_tensors(served);
  if (configured != 0 && has_batch_axis(served.facts)) {
    served.facts.max_batch_size = options.max_batch > 0 ? options.max_batch : kDefaultMaxBatch;
  }
  if (options_.warms) warm(served);
  return std::make_shared<const ServedModel>(std::move(served));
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

void Repository::load_source(const Source& source) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[source.name];
  entry.tried = source;
  lock.unlock();
  std::shared_ptr<const ServedModel> served;
  try {
    served = open(source, entry.usage);
  } catch (const std::exception& error) {
    lock.lock();
    entry.reason = text("cannot load version {} of {}: {}", source.version, quote(source.name), error.what());
    refuse(Status::Invalid, "{}", entry.reason);
  }
  lock.lock();
  entry.served.swap(served);
  entry.reason.clear();
  entry.is_withdrawn = false;
  lock.unlock();
  log(LogLevel::Notice, text("serving version {} of {}", source.version, quote(source.name)));
}

void Repository::withdraw(const std::string& name, bool by_client) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(name);
  const std::shared_ptr<const ServedModel> served = std::move(entry.served);
  entry.reason = by_client ? "it was unloaded" : "its files are gone";
  entry.is_withdrawn = by_client;
  entry.tried = {};
  lock.unlock();
  if (served) log(LogLevel::Notice, text("no longer serving {}", quote(name)));
}

void Repository::load_all(bool (*should_stop)()) {
  const std::lock_guard lock(loading_);
  const Listing listing = list_sources(options_.paths);
  for (const std::filesystem::path& folder : listing.skipped) {
    log(LogLevel::Warning, text("{} is left out, since no version has an ONNX file", quote(folder.string())));
  }
  if (listing.sources.empty() && !options_.allows_loading && options_.poll_time == Seconds::zero()) {
    fail(ErrorKind::File, "found no model in {}; expected NAME.onnx or NAME/1/model.onnx",
         join(options_.paths, ", ", quote));
  }
  for (const Source& source : listing.sources) {
    if (!should_stop()) load_source(source);
  }
  last_poll_ = listing.sources;
  is_starting_ = false;
}

void Repository::load(const std::string& name) {
  const std::lock_guard lock(loading_);
  const std::vector<Source> sources = list_sources(options_.paths).sources;
  const auto source = std::ranges::find(sources, name, &Source::name);
  if (source == sources.end()) refuse(Status::NotFound, "the repository has no model {}", quote(name));
  load_source(*source);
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
    if (entry.served && is_gone(sources) && is_gone(last_poll_)) withdraw(name, false);
  }
  for (const Source& source : sources) {
    const auto entry = entries_.find(source.name);
    const bool is_settled = entry != entries_.end() && (entry->second.is_withdrawn || entry->second.tried == source);
    if (is_settled || std::ranges::count(last_poll_, source) == 0) continue;
    try {
      load_source(source);
    } catch (const Failure& failure) {
      log(LogLevel::Warning, failure.what());
    }
  }
  last_poll_ = std::move(sources);
}

std::shared_ptr<const ServedModel> Repository::find(const std::string& name, const std::string& version) const {
  const std::shared_lock lock(mutex_);
  const auto entry = entries_.find(name);
  const std::shared_ptr<const ServedModel> served = entry == entries_.end() ? nullptr : entry->second.served;
  if (served && (version.empty() || version == served->facts.version)) return served;
  if (served) {
    refuse(Status::NotFound, "version {} of {} is served, not {}", served->facts.version, quote(name), quote(version));
  }
  if (is_starting_) refuse(Status::Unavailable, "the server is still loading its models");
  if (entry != entries_.end()) {
    const std::string& reason = entry->second.reason;
    refuse(Status::NotFound, "{} is not served: {}", quote(name), reason.empty() ? "it is being loaded" : reason);
  }
  std::vector<std::string> names;
  for (const auto& [other, known] : entries_) {
    if (known.served) names.push_back(other);
  }
  refuse(Status::NotFound, "there is no model {}{}", quote(name),
         names.empty() ? "" : text("; did you mean {}?", quote(nearest(name, names))));
}

std::vector<std::shared_ptr<const ServedModel>> Repository::served() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::shared_ptr<const ServedModel>> models;
  for (const auto& [name, entry] : entries_) {
    if (entry.served) models.push_back(entry.served);
  }
  return models;
}

std::vector<IndexEntry> Repository::index(bool only_ready) const {
  std::map<std::string, IndexEntry> found;
  if (!only_ready) {
    for (const Source& source : list_sources(options_.paths).sources) {
      found[source.name] = {source.name, source.version, false, "it has not been loaded"};
    }
  }
  const std::shared_lock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    if (entry.served) found[name] = {name, entry.served->facts.version, true, entry.reason};
    if (found.contains(name) && !entry.reason.empty()) found[name].reason = entry.reason;
  }
  std::vector<IndexEntry> entries;
  entries.reserve(found.size());
  for (auto& [name, entry] : found) entries.push_back(std::move(entry));
  return entries;
}

}  // namespace lw::server
