#pragma once

#include <shared_mutex>

#include "server/models/sources.h"
#include "server/models/usage.h"
#include "server/options.h"

namespace lw::server {

// One version of a model. Its requests keep it alive, so one that is replaced ends with the last of them.
struct ServedModel {
  laneway::Model model;
  ModelFacts facts;
  std::shared_ptr<Usage> usage;  // of all the versions of its name
  std::shared_ptr<Usage> version_usage;
  size_t max_queue = 0;
  uint64_t timeout_microseconds = 0;  // 0 for none
};

// By name, and then from the lowest version to the highest.
using ServedModels = std::vector<std::shared_ptr<const ServedModel>>;

// The models that are served. Safe from any thread; a load holds up only other loads.
class Repository {
 public:
  Repository(laneway::Runtime runtime, const Options& options) : runtime_(std::move(runtime)), options_(options) {}

  // Throws at the first file that fails, but leaves out a model whose config.pbtxt is refused. It stops early once
  // `should_stop` says so.
  void load_all(bool (*should_stop)());

  // A name is only ever compared with those that the paths list: it never becomes part of a path. If a version fails
  // to load, those that are served stay.
  void load(const std::string& name);
  void unload(const std::string& name);

  // Follows the changes that have stood still since the last call.
  void poll();

  // Without a version, the first gives the highest and the second all. They throw NotFound, or Unavailable while the
  // model has yet to be loaded.
  std::shared_ptr<const ServedModel> find(const std::string& name, const std::string& version) const;
  ServedModels find_all(const std::string& name, const std::string& version) const;

  ServedModels served() const;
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
    Source tried;
    bool is_withdrawn = false;  // by a client, so polling leaves it alone
  };

  struct LoadResult {
    std::string reason;  // empty if all went well
    bool has_bad_file = false;
  };

  // These need `loading_`.
  LoadResult load_source(const Source& source, bool keeps_unchanged);
  void withdraw(const std::string& name, bool by_client);

  // Needs `mutex_`. It has a version.
  const Entry& served_entry(const std::string& name) const;

  ServedModel open(const Source& source, int64_t version) const;
  void warm(const ServedModel& served) const;

  const laneway::Runtime runtime_;
  const Options& options_;
  std::atomic<bool> is_starting_ = true;

  std::mutex loading_;  // guards what follows, and is held for any change to the entries
  std::vector<Source> last_poll_;
  std::string last_poll_error_;

  mutable std::shared_mutex mutex_;  // guards what follows
  std::map<std::string, Entry> entries_;
};

}  // namespace lw::server
