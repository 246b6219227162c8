#include "trace/summary.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"

namespace lw::trace {
namespace {

// The share of the time from which fallback, copies or the budget is the main limit.
constexpr double kLeastLimitingShare = 0.3;
constexpr double kLeastShareWhenBusy = 0.8;
constexpr size_t kFewRequests = 4;

// A copy takes about 10 us however small it is. Larger batches are the cure for that, and not other memory.
constexpr double kLeastSecondsOfBulkCopies = 50e-6;

double in_seconds(Time::duration time) { return std::chrono::duration<double>(time).count(); }

// How many slices of each sort cover a moment.
struct Activity {
  void count(const Slice& slice, int change) {
    of_kind.at(static_cast<size_t>(slice.kind)) += change;
    if (slice.kind != Kind::Batch) return;
    of_fill.at(static_cast<size_t>(slice.fill)) += change;
    running += change * int64_t{slice.requests};
  }

  int64_t of(Kind kind) const { return of_kind.at(static_cast<size_t>(kind)); }
  int64_t of(Fill fill) const { return of_fill.at(static_cast<size_t>(fill)); }

  double Figures::*use() const {
    if (of(Kind::Compute) + of(Kind::Wait) > 0) return &Figures::busy;
    if (of(Kind::Fallback) > 0) return &Figures::fallback;
    if (of(Kind::Stage) + of(Kind::CopyIn) + of(Kind::CopyOut) > 0) return &Figures::copies;
    const bool has_work = of(Kind::Batch) + of(Kind::Queue) + of(Kind::MemoryWait) + of(Kind::Enqueue) > 0;
    return has_work ? &Figures::host : &Figures::idle;
  }

  void add_to(Figures& figures, double share) const {
    figures.*use() += share;
    // A batch that could hold no more costs nothing while nobody waits.
    if (of(Kind::MemoryWait) + of(Fill::SplitByBudget) > 0 || (of(Fill::CappedByBudget) > 0 && of(Kind::Queue) > 0))
      figures.short_of_memory += share;
    if (of(Kind::Batch) > 0 && of(Fill::Sparse) == of(Kind::Batch)) figures.sparse += share;
    figures.running += share * static_cast<double>(running);
    figures.queued += share * static_cast<double>(of(Kind::Queue));
  }

  std::array<int64_t, static_cast<size_t>(Kind::Enqueue) + 1> of_kind{};
  std::array<int64_t, static_cast<size_t>(Fill::SplitByBudget) + 1> of_fill{};
  int64_t running = 0;
};

Limit main_limit(const Figures& figures) {
  const bool copies_bulk =
      figures.copies * figures.seconds >= kLeastSecondsOfBulkCopies * static_cast<double>(figures.batches);
  const auto [share, largest] =
      std::max({std::pair(figures.short_of_memory, Limit::Budget), std::pair(figures.fallback, Limit::Fallback),
                std::pair(copies_bulk ? figures.copies : 0, Limit::Copies)});
  if (share >= kLeastLimitingShare && share >= figures.idle) return largest;

  // Further callers help where they would fill the gaps or the batches, and not just lengthen a queue.
  const bool has_gaps = figures.idle >= 1 - kLeastShareWhenBusy;
  const bool has_backlog = figures.queued > figures.running;
  const bool has_room = figures.sparse > 0.5;
  if (has_gaps) return Limit::Callers;
  if (figures.busy >= kLeastShareWhenBusy) {
    const bool has_small_batches = has_room && figures.requests < kFewRequests * figures.batches;
    return has_small_batches && !has_backlog ? Limit::Callers : Limit::Compute;
  }
  return !has_backlog && (has_room || figures.running < kFewRequests) ? Limit::Callers : Limit::Host;
}

Summary summarise_device(const Timeline& timeline, uint16_t device) {
  struct Edge {
    Time time;
    const Slice* slice;
    int change;
  };
  Summary summary{timeline.names[device]};
  Figures& figures = summary.figures;
  std::vector<Edge> edges;
  std::map<uint16_t, Time::duration> regions;
  for (const Slice& slice : timeline.slices) {
    if (slice.device != device) continue;
    edges.push_back({slice.start, &slice, 1});
    edges.push_back({slice.end, &slice, -1});
    if (slice.kind == Kind::Batch) ++figures.batches;
    if (slice.kind == Kind::Batch) figures.requests += slice.requests;
    if (slice.kind == Kind::Enqueue) ++figures.enqueued;
    if (slice.kind == Kind::Fallback) regions[slice.detail] += slice.end - slice.start;
  }
  std::ranges::sort(edges, {}, &Edge::time);
  summary.start = edges.front().time;
  figures.seconds = in_seconds(std::max(edges.back().time - summary.start, Time::duration(1)));

  Activity activity;
  Time reached = summary.start;
  for (const Edge& edge : edges) {
    activity.add_to(figures, in_seconds(edge.time - reached) / figures.seconds);
    activity.count(*edge.slice, edge.change);
    reached = edge.time;
  }
  figures.limit = main_limit(figures);
  const auto costliest = std::ranges::max_element(regions, {}, [](const auto& region) { return region.second; });
  if (costliest != regions.end()) summary.costliest_fallback = timeline.names[costliest->first];
  return summary;
}

std::string percent(double share) { return text("{:.0f}%", 100 * share); }

std::string advice_for(const Summary& summary) {
  const Figures& figures = summary.figures;
  const bool is_ort = summary.device == "cpu" || summary.device.starts_with("ort:");
  switch (figures.limit) {
    case Limit::Callers:
      return text("too few callers, with {:.1f} requests in flight. Call from more threads, or keep more submitted",
                  figures.running + figures.queued);
    case Limit::Copies:
      return "copies. Pass pinned or device tensors, send smaller types, or leave out the outputs that are not needed";
    case Limit::Fallback:
      return text(
          "fallback regions, above all {}. Export the model without those operators; `laneway inspect` lists them",
          summary.costliest_fallback);
    case Limit::Budget:
      return text(
          "the memory budget, which held work back {} of the time. Raise memory_budget; `laneway plan` tells "
          "how far",
          percent(figures.short_of_memory));
    case Limit::Host:
      return "the host, which starts batches too slowly for the queue. Raise max_batch or max_lanes, send more rows "
             "in a request, and warm the model";
    case Limit::Compute: break;
  }
  return is_ort ? "compute, in ONNX Runtime. Use a faster device, or a smaller or quantised model"
                : "compute. Try precision fp16; `laneway bench --profile` shows the costliest kernels";
}

}  // namespace

const char* name_of(Limit limit) {
  constexpr std::array kNames{"compute", "callers", "copies", "fallback", "budget", "host"};
  return kNames.at(static_cast<size_t>(limit));
}

std::array<std::string, 2> Summary::lines() const {
  std::string shares = text("{} was busy {} of {:.2f} s; the rest: copies {}, fallback {}, host {}, no request {}",
                            device, percent(figures.busy), figures.seconds, percent(figures.copies),
                            percent(figures.fallback), percent(figures.host), percent(figures.idle));
  if (figures.enqueued > 0) shares += text("; the work of {} calls of enqueue is not counted", figures.enqueued);
  return {shares, "main limit: " + advice_for(*this)};
}

std::vector<Summary> summarise(const Timeline& timeline) {
  std::set<uint16_t> devices;
  for (const Slice& slice : timeline.slices) {
    if (slice.kind == Kind::Compute || slice.kind == Kind::Fallback) devices.insert(slice.device);
  }
  std::vector<Summary> summaries;
  summaries.reserve(devices.size());
  for (const uint16_t device : devices) summaries.push_back(summarise_device(timeline, device));
  return summaries;
}

}  // namespace lw::trace
