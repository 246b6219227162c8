#pragma once

#include <shared_mutex>

#include "server/models/loader.h"

namespace lw::server {

// The models that are served. Safe from any thread; a load holds up only other loads.
class Repository {
 public:
  Repository(laneway::Runtime runtime, const Options& options, TextWorkers& workers)
      : loader_(std::move(runtime), options, workers), options_(options) {}

  // Throws at the first file that fails, but leaves out a model whose config.pbtxt is refused. It stops early once
  // `should_stop` says so. On demand, it only lists them.
  void load_all(bool (*should_stop)());

  // A name is only ever compared with those that the paths list: it never becomes part of a path. If a version fails
  // to load, those that are served stay.
  void load(const std::string& name);
  void unload(const std::string& name);

  // Whether the model is loaded on demand, and has had none yet. The second call then loads it; `find` tells of a
  // failure.
  bool awaits_loading(const std::string& name) const;
  void load_on_demand(const std::string& name);

  // Follows the changes that have stood still since the last call.
  void poll();

  // Without a version, the first gives the highest and the second all. They throw NotFound, or Unavailable while the
  // model has yet to be loaded.
  std::shared_ptr<const ServedModel> find(const std::string& name, const std::string& version) const;
  ServedModels find_all(const std::string& name, const std::string& version) const;

  ServedModels served() const;
  std::vector<std::string> text_models() const;
  std::vector<IndexEntry> index(bool only_ready) const;

 private:
  struct Version {
    std::shared_ptr<const ServedModel> served;
    VersionFile file;
    ModelConfig config;
  };

  struct Entry {
    std::map<int64_t, Version> versions;  // that are served
    std::shared_ptr<Usage> usage = std::make_shared<Usage>();
    std::map<int64_t, std::shared_ptr<Usage>> version_usage;
    std::string reason;  // why nothing, or not all that the files ask for, is served
    bool has_bad_file = false;
    Source tried;
    bool is_pending = false;    // `tried` is to be loaded
    bool is_withdrawn = false;  // by a client, so polling leaves it alone
  };

  // These need `loading_`. The first two only mark a source as pending, so that an ensemble finds its steps.
  void expect(const Source& source);
  void expect_with_parts(const Source& source, const std::vector<Source>& sources);
  void load_pending(const std::string& name, bool keeps_unchanged);
  ServedModels load_parts(const ModelConfig& config);
  bool has_current_parts(const ServedModel& served) const;
  void rejoin_ensembles();
  void withdraw(const std::string& name, const std::string& reason, bool by_client);

  // Needs `mutex_`. It has a version.
  const Entry& served_entry(const std::string& name) const;

  const Loader loader_;
  const Options& options_;
  std::atomic<bool> is_starting_ = true;

  std::mutex loading_;  // guards what follows, and is held for any change to the entries
  std::vector<Source> last_poll_;
  std::string last_poll_error_;
  std::vector<std::string> loading_now_;  // an ensemble, and then its step
  bool has_changed_ = false;              // since the ensembles were joined

  mutable std::shared_mutex mutex_;  // guards what follows
  std::map<std::string, Entry> entries_;
};

}  // namespace lw::server
