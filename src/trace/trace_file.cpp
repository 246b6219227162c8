#include "trace/trace_file.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "trace/summary.h"

namespace lw::trace {
namespace {

namespace fs = std::filesystem;

// A name need not be UTF-8.
std::string as_json(const std::string& name) {
  return nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void check_written(const std::ofstream& file, const fs::path& path) {
  if (file) return;
  fail(ErrorKind::File, "cannot write the trace {}: {}", printable(path.string()),
       std::generic_category().message(errno));
}

// A device is a process, and a lane is a thread of it, with a second one for what its GPU timed. What belongs to no
// lane is asynchronous, so that the viewer stacks it.
class EventWriter {
 public:
  EventWriter(std::ostream& out, Time origin) : out_(out), origin_(origin) {}

  void add(const Timeline& timeline) {
    std::vector<std::string> names(timeline.names.size());
    std::ranges::transform(timeline.names, names.begin(), as_json);
    // A viewer takes the first of two that start together for the outer one.
    std::vector<Slice> slices = timeline.slices;
    std::ranges::sort(slices, {}, [](const Slice& slice) { return std::pair(slice.start, slice.start - slice.end); });
    for (const Slice& slice : slices) add_slice(slice, process_of(timeline.names[slice.device]), names);
    for (const Summary& summary : summarise(timeline)) add_summary(summary);
  }

 private:
  struct Process {
    size_t id = 0;
    std::map<const void*, size_t> lanes;
    std::map<size_t, std::string> threads;
  };

  // In eighths of a microsecond, which a double holds exactly, so that slices that touch do not come to overlap.
  double microseconds(Time time) const {
    constexpr std::chrono::nanoseconds kEighth{125};
    const int64_t eighths = (time - origin_) / kEighth;
    return static_cast<double>(eighths) / 8;
  }

  void put(const std::string& fields) { out_ << (events_++ == 0 ? "\n{" : ",\n{") << fields << '}'; }

  Process& process_of(const std::string& device) {
    const auto [entry, is_new] = processes_.try_emplace(device, Process{processes_.size() + 1});
    if (is_new) {
      put(text(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":{}}})", entry->second.id, as_json(device)));
    }
    return entry->second;
  }

  // Perfetto takes a thread's number for unique in the file.
  void put_on_thread(Process& process, size_t track, const std::string& track_name, Time start, Time end,
                     const std::string& fields) {
    constexpr size_t kTracksOfAProcess = 100'000;
    const std::string place = text(R"("pid":{},"tid":{})", process.id, process.id * kTracksOfAProcess + track);
    if (process.threads.try_emplace(track, track_name).second)
      put(text(R"("ph":"M","name":"thread_name",{},"args":{{"name":"{}"}})", place, track_name));
    put(text(R"("ph":"X",{},"ts":{},"dur":{},{})", place, microseconds(start), microseconds(end) - microseconds(start),
             fields));
  }

  void add_slice(const Slice& slice, Process& process, const std::vector<std::string>& names) {
    constexpr std::array kFills{"", R"(,"size":"sparse")", R"(,"size":"capped by the budget")",
                                R"(,"size":"split by the budget")"};
    const char* const kind = name_of(slice.kind);
    std::string name = text("\"{}\"", kind);
    std::string arguments = "\"model\":" + names[slice.model];
    if (slice.kind == Kind::Fallback) arguments += ",\"operators\":" + names[slice.detail];
    if (slice.kind == Kind::Batch) {
      name = names[slice.model];
      arguments +=
          text(R"(,"requests":{},"rows":{}{})", slice.requests, slice.rows, kFills.at(static_cast<size_t>(slice.fill)));
    }
    const std::string fields = text(R"("cat":"{}","name":{},"args":{{{}}})", kind, name, arguments);
    if (slice.lane != nullptr) {
      const size_t lane = process.lanes.try_emplace(slice.lane, process.lanes.size() + 1).first->second;
      return put_on_thread(process, 2 * lane + (slice.is_on_gpu ? 1 : 0),
                           text("lane {}{}", lane, slice.is_on_gpu ? " on the GPU" : ""), slice.start, slice.end,
                           fields);
    }
    const std::string place = text(R"("pid":{0},"tid":{0},"id2":{{"local":"{1:#x}"}})", process.id, events_);
    put(text(R"("ph":"b",{},"ts":{},{})", place, microseconds(slice.start), fields));
    put(text(R"("ph":"e",{},"ts":{},"cat":"{}","name":{})", place, microseconds(slice.end), kind, name));
  }

  void add_summary(const Summary& summary) {
    const Figures& figures = summary.figures;
    const auto [shares, advice] = summary.lines();
    const auto length = std::chrono::round<Time::duration>(std::chrono::duration<double>(figures.seconds));
    put_on_thread(process_of(summary.device), 1, "summary", summary.start, summary.start + length,
                  text(R"("cat":"summary","name":{},"args":{{"limit":"{}","busy":{},"advice":{}}})", as_json(shares),
                       name_of(figures.limit), figures.busy, as_json(advice)));
  }

  std::ostream& out_;
  Time origin_;
  size_t events_ = 0;
  std::map<std::string, Process> processes_;
};

class OpenFiles {
 public:
  // Never destroyed, since runtimes may be in static destructors.
  static OpenFiles& get() {
    static OpenFiles& files = *new OpenFiles;
    return files;
  }

  void hold(const fs::path& path) {
    const std::lock_guard lock(mutex_);
    if (!files_.contains(path)) check_written(std::ofstream(path, std::ios::app), path);
    ++files_[path].holders;
  }

  void let_go(const fs::path& path) {
    const std::lock_guard lock(mutex_);
    const auto file = files_.find(path);
    if (file == files_.end() || --file->second.holders > 0) return;
    finish(path, file->second.recording);
    files_.erase(file);
  }

 private:
  struct File {
    Recording recording;
    int holders = 0;
  };

  OpenFiles() {
    before_exit([] {
      OpenFiles& open = get();
      const std::lock_guard lock(open.mutex_);
      for (const auto& [path, file] : open.files_) finish(path, file.recording);
      open.files_.clear();
    });
  }

  static void finish(const fs::path& path, const Recording& recording) {
    try {
      const Timeline timeline = recording.timeline();
      write_trace(path, {&timeline, 1});
      log(LogLevel::Notice, text("wrote the trace {}{}", printable(path.string()),
                                 timeline.dropped == 0 ? "" : text(", without its first {} spans", timeline.dropped)));
      for (const Summary& summary : summarise(timeline)) {
        for (const std::string& line : summary.lines()) log(LogLevel::Notice, line);
      }
    } catch (const std::exception& error) {
      log(LogLevel::Warning, error.what());
    }
  }

  std::mutex mutex_;  // guards files_
  std::map<fs::path, File> files_;
};

}  // namespace

void write_trace(const fs::path& path, std::span<const Timeline> timelines) {
  Time origin = Time::max();
  uint64_t dropped = 0;
  for (const Timeline& timeline : timelines) {
    for (const Slice& slice : timeline.slices) origin = std::min(origin, slice.start);
    dropped += timeline.dropped;
  }
  std::ofstream file(path);
  check_written(file, path);
  file << R"({"traceEvents":[)";
  EventWriter writer(file, origin);
  for (const Timeline& timeline : timelines) writer.add(timeline);
  file << text("\n],\"otherData\":{{\"dropped_spans\":{}}}}}\n", dropped) << std::flush;
  check_written(file, path);
}

std::shared_ptr<const void> record_to_file(const fs::path& path) {
  // The program may change its folder meanwhile.
  const fs::path whole = fs::absolute(path).lexically_normal();
  OpenFiles::get().hold(whole);
  return {&OpenFiles::get(), [whole](OpenFiles* files) { files->let_go(whole); }};
}

}  // namespace lw::trace
