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
  std::vector<size_t> output_positions;  // among the model's, of each output that the protocol can carry
  std::shared_ptr<Usage> usage;
};

// The models that are served. Safe from any thread; a load holds up only other loads.
class Repository {
 public:
  Repository(laneway::Runtime runtime, const Options& options) : runtime_(std::move(runtime)), options_(options) {}

  // Throws at the first that fails. It stops early once `should_stop` says so.
  void load_all(bool (*should_stop)());

  // A name is only ever compared with those that the paths list: it never becomes part of a path. If the load fails,
  // the version that is served stays.
  void load(const std::string& name);
  void unload(const std::string& name);

  // Follows the changes that have stood still since the last call.
  void poll();

  // Throws NotFound, or Unavailable while the model has yet to be loaded.
  std::shared_ptr<const ServedModel> find(const std::string& name, const std::string& version) const;

  std::vector<std::shared_ptr<const ServedModel>> served() const;
  std::vector<IndexEntry> index(bool only_ready) const;

 private:
  struct Entry {
    std::shared_ptr<const ServedModel> served;
    std::shared_ptr<Usage> usage = std::make_shared<Usage>();
    std::string reason;  // why nothing, or not the latest, is served
    Source tried;
    bool is_withdrawn = false;  // by a client, so polling leaves it alone
  };

  // These need `loading_`.
  void load_source(const Source& source);
  void withdraw(const std::string& name, bool by_client);

  std::shared_ptr<const ServedModel> open(const Source& source, std::shared_ptr<Usage> usage) const;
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
