#include "server/models/repository.h"

#include "base/log.h"

namespace lw::server {

void Repository::expect(const Source& source) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[source.name];
  entry.tried = source;
  entry.is_pending = true;
}

// NOLINTNEXTLINE(misc-no-recursion)
void Repository::expect_with_parts(const Source& source, const std::vector<Source>& sources) {
  expect(source);
  for (const EnsembleStep& step : source.config.steps) {
    const auto entry = entries_.find(step.model);
    if (entry != entries_.end() && (entry->second.is_pending || !entry->second.versions.empty())) continue;
    if (const auto part = std::ranges::find(sources, step.model, &Source::name); part != sources.end())
      expect_with_parts(*part, sources);
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
ServedModels Repository::load_parts(const ModelConfig& config) {
  ServedModels parts;
  for (const EnsembleStep& step : config.steps) {
    const auto entry = entries_.find(step.model);
    if (entry == entries_.end())
      refuse_config("the step {} is no ONNX model or ensemble of the repository", quote(step.model));
    if (std::ranges::count(loading_now_, step.model) > 0)
      refuse_config("the step {} contains itself", quote(step.model));
    load_pending(step.model, true);
    const std::map<int64_t, Version>& versions = entry->second.versions;
    if (versions.empty()) refuse_config("the step {} is not served: {}", quote(step.model), entry->second.reason);
    const auto version = step.version < 0 ? std::prev(versions.end()) : versions.find(step.version);
    if (version == versions.end())
      refuse_config("version {} of the step {} is not served", step.version, quote(step.model));
    parts.push_back(version->second.served);
  }
  return parts;
}

// NOLINTNEXTLINE(misc-no-recursion)
void Repository::load_pending(const std::string& name, bool keeps_unchanged) {
  Entry& entry = entries_.at(name);
  if (!entry.is_pending) return;
  const Source& source = entry.tried;
  std::vector<std::string> failures;
  bool has_bad_file = false;
  if (source.refusal.empty()) {
    loader_.log_config(source);
  } else {
    failures.push_back(text("cannot load {}: {}", quote(name), source.refusal));
  }
  std::map<int64_t, Version> versions;
  std::vector<int64_t> loaded;
  loading_now_.push_back(name);
  for (const auto& [number, file] : source.versions) {
    const auto old = entry.versions.find(number);
    const bool is_same = old != entry.versions.end() && old->second.file == file && old->second.config == source.config;
    if (is_same && keeps_unchanged && has_current_parts(*old->second.served)) {
      versions.insert(*old);
      continue;
    }
    try {
      const std::shared_ptr<ServedModel> served = loader_.load(source, number, load_parts(source.config));
      served->usage = entry.usage;
      served->version_usage = entry.version_usage.try_emplace(number, std::make_shared<Usage>()).first->second;
      versions[number] = {served, file, source.config};
      loaded.push_back(number);
    } catch (const std::exception& error) {
      failures.push_back(text("cannot load version {} of {}: {}", number, quote(name), error.what()));
      has_bad_file = has_bad_file || dynamic_cast<const ConfigError*>(&error) == nullptr;
    }
  }
  loading_now_.pop_back();
  for (const auto& old : entry.versions) {
    if (!failures.empty() && has_current_parts(*old.second.served)) versions.insert(old);
  }
  has_changed_ = has_changed_ || !loaded.empty() || versions.size() != entry.versions.size();

  std::unique_lock lock(mutex_);
  entry.versions.swap(versions);
  entry.reason = join(failures, "; ");
  entry.has_bad_file = has_bad_file;
  entry.is_pending = false;
  entry.is_withdrawn = entry.is_withdrawn && entry.versions.empty();
  lock.unlock();
  for (const int64_t number : loaded) log(LogLevel::Notice, text("serving version {} of {}", number, quote(name)));
}

bool Repository::has_current_parts(const ServedModel& served) const {
  for (size_t i = 0; i < served.parts.size(); ++i) {
    const EnsembleStep& step = served.facts.steps[i];
    const std::map<int64_t, Version>& versions = entries_.at(step.model).versions;
    const auto version =
        step.version < 0 && !versions.empty() ? std::prev(versions.end()) : versions.find(step.version);
    if (version == versions.end() || version->second.served != served.parts[i]) return false;
  }
  return true;
}

// An ensemble follows its steps' models as they come, change and go.
void Repository::rejoin_ensembles() {
  while (std::exchange(has_changed_, false)) {
    for (const auto& [name, entry] : entries_) {
      const auto is_current = [&](const auto& version) { return has_current_parts(*version.second.served); };
      const bool has_failed = entry.versions.empty() && !entry.is_pending && !entry.tried.config.steps.empty();
      if (!has_failed && std::ranges::all_of(entry.versions, is_current)) continue;
      const std::string reason = entry.reason;
      expect(entry.tried);
      load_pending(name, true);
      if (!entry.reason.empty() && entry.reason != reason) log(LogLevel::Warning, entry.reason);
    }
  }
}

void Repository::withdraw(const std::string& name, const std::string& reason, bool by_client) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(name);
  const std::map<int64_t, Version> versions = std::exchange(entry.versions, {});
  entry.reason = reason;
  entry.is_pending = false;
  entry.is_withdrawn = by_client;
  entry.tried = {};
  lock.unlock();
  has_changed_ = true;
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
  for (const Source& source : listing.sources) expect(source);
  for (const Source& source : listing.sources) {
    if (should_stop()) break;
    if (options_.model.on_demand && source.refusal.empty()) continue;
    load_pending(source.name, false);
    const Entry& entry = entries_.at(source.name);
    if (entry.has_bad_file || (options_.only_prepares && !entry.reason.empty()))
      fail(ErrorKind::InvalidModel, "{}", entry.reason);
    const auto offers_nothing = [](const auto& other) {
      return other.second.versions.empty() && !other.second.is_pending;
    };
    if (is_fixed && &source == &listing.sources.back() && std::ranges::all_of(entries_, offers_nothing))
      fail(ErrorKind::InvalidModel, "{}", entry.reason);
    if (!entry.reason.empty()) log(LogLevel::Warning, entry.reason);
  }
  has_changed_ = false;
  last_poll_ = listing.sources;
  is_starting_ = false;
}

void Repository::load(const std::string& name) {
  const std::lock_guard lock(loading_);
  const std::vector<Source> sources = list_sources(options_.paths).sources;
  const auto source = std::ranges::find(sources, name, &Source::name);
  if (source == sources.end()) refuse(Status::NotFound, "the repository has no model {}", quote(name));
  expect_with_parts(*source, sources);
  load_pending(name, false);
  // A refused ensemble may have left some of its steps waiting.
  for (const auto& [other, entry] : entries_) {
    if (!options_.model.on_demand) load_pending(other, true);
  }
  rejoin_ensembles();
  if (const std::string& reason = entries_.at(name).reason; !reason.empty()) refuse(Status::Invalid, "{}", reason);
}

bool Repository::awaits_loading(const std::string& name) const {
  if (!options_.model.on_demand) return false;
  const std::shared_lock lock(mutex_);
  const auto entry = entries_.find(name);
  return entry != entries_.end() && entry->second.is_pending && entry->second.versions.empty();
}

void Repository::load_on_demand(const std::string& name) {
  if (!awaits_loading(name)) return;
  const std::lock_guard lock(loading_);
  if (!awaits_loading(name)) return;
  load_pending(name, false);
  if (const std::string& reason = entries_.at(name).reason; !reason.empty()) log(LogLevel::Warning, reason);
}

void Repository::unload(const std::string& name) {
  const std::lock_guard lock(loading_);
  if (!entries_.contains(name)) refuse(Status::NotFound, "no model {} has been loaded", quote(name));
  withdraw(name, "it was unloaded", true);
  rejoin_ensembles();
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
    if ((entry.is_pending || !entry.versions.empty()) && is_gone(sources) && is_gone(last_poll_))
      withdraw(name, "its files are gone", false);
  }
  std::vector<std::string> changed;
  for (const Source& source : sources) {
    const auto entry = entries_.find(source.name);
    const bool is_settled = entry != entries_.end() && (entry->second.is_withdrawn || entry->second.tried == source);
    if (is_settled || std::ranges::count(last_poll_, source) == 0) continue;
    expect(source);
    if (!awaits_loading(source.name) || !source.refusal.empty()) changed.push_back(source.name);
  }
  for (const std::string& name : changed) {
    load_pending(name, true);
    if (const std::string& reason = entries_.at(name).reason; !reason.empty()) log(LogLevel::Warning, reason);
  }
  rejoin_ensembles();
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
    if (!known.versions.empty() || known.is_pending) names.push_back(other);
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

std::vector<std::string> Repository::text_models() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    const auto& files = entry.tried.versions;
    const bool will_take_text =
        options_.model.on_demand && entry.is_pending && !files.empty() && !files.rbegin()->second.text_folder.empty();
    if (entry.versions.empty() ? will_take_text : entry.versions.rbegin()->second.served->text != nullptr)
      names.push_back(name);
  }
  return names;
}

std::vector<IndexEntry> Repository::index(bool only_ready) const {
  const std::vector<Source> sources = only_ready ? std::vector<Source>{} : list_sources(options_.paths).sources;
  std::map<std::pair<std::string, int64_t>, IndexEntry> found;
  const std::shared_lock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    for (const auto& [number, known] : entry.versions) {
      found[{name, number}] = {name, std::to_string(number), true, entry.reason};
    }
    if (!options_.model.on_demand || !entry.is_pending || !entry.versions.empty()) continue;
    for (const auto& [number, file] : entry.tried.versions) {
      found[{name, number}] = {name, std::to_string(number), true, "it loads at its first request"};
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
