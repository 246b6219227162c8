#include "cli/bench/crew.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>

#include "base/latch.h"
#include "cli/bench/worker.h"

namespace lw::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t kMostKeptBytes = size_t{64} << 20U;
constexpr size_t kSamplingMoments = 8;
constexpr size_t kSamplingMomentsWhereShapesVary = 32;

float milliseconds_of(Caller& caller, size_t example) {
  const Clock::time_point sent = Clock::now();
  caller.call(example);
  return std::chrono::duration<float, std::milli>(Clock::now() - sent).count();
}

// Picks the calls of one thread whose outputs are kept: a burst of them at evenly spaced moments, while there is room.
class Sampler {
 public:
  Sampler(size_t moments, size_t burst, size_t most_bytes)
      : moments_(moments), burst_(burst), most_bytes_(most_bytes) {}

  // `progress` runs from 0 to 1 over the round.
  bool wants(double progress) {
    const bool has_room = static_cast<double>(bytes_) <= static_cast<double>(most_bytes_) * std::min(progress, 1.0);
    const bool is_due = passed_ < moments_ && progress * static_cast<double>(moments_) >= static_cast<double>(passed_);
    if (to_keep_ == 0 && is_due && has_room) {
      ++passed_;
      to_keep_ = burst_;
    }
    return to_keep_ > 0;
  }

  void note(const Tensors& kept) {
    if (to_keep_ > 0) --to_keep_;
    for (const Tensor& output : kept) bytes_ += output.bytes();
  }

 private:
  size_t moments_;
  size_t burst_;
  size_t most_bytes_;
  size_t passed_ = 0;
  size_t to_keep_ = 0;
  size_t bytes_ = 0;
};

void add_to(Round& round, Round part) {
  round.seconds = std::max(round.seconds, part.seconds);
  round.calls.insert(round.calls.end(), part.calls.begin(), part.calls.end());
  round.items += part.items;
  std::ranges::move(part.samples, std::back_inserter(round.samples));
  round.failed += part.failed;
  if (round.failure.empty()) round.failure = part.failure;
}

}  // namespace

struct Crew::Member {
  std::vector<std::vector<Tensors>> examples;  // these two are by model, from the crew's first
  std::vector<std::unique_ptr<Caller>> callers;
  Worker worker;
};

// One round, as the threads share it.
class Crew::Shift {
 public:
  Shift(Crew& crew, const Limits& limits, std::stop_token stop)
      : crew_(crew), limits_(limits), stop_(std::move(stop)), threads_(crew.members_.size()), all_awake_(threads_) {}

  // A thread that no count of requests stops sends each of its examples at least once.
  Round work(size_t thread) {
    const size_t examples = kExamplesPerThread * crew_.model_count_;
    Sampler sampler(crew_.varies_ ? kSamplingMomentsWhereShapesVary : kSamplingMoments, examples,
                    kMostKeptBytes / threads_);
    Round part;
    all_awake_.count_down();
    all_awake_.wait();
    std::call_once(started_, [&] { start_ = Clock::now(); });
    for (size_t calls = 0;; ++calls) {
      // The shared count would slow down many threads of tiny requests.
      const size_t turn = crew_.varies_ || limits_.requests ? turns_++ : 0;
      if (limits_.requests && turn >= *limits_.requests) return part;
      const bool is_last = calls + 1 >= examples && is_over(part.seconds);
      const bool keeps = sampler.wants(progress(part.seconds, turn)) || is_last;
      try {
        send(thread, crew_.varies_ ? turn : calls, keeps, part);
        if (keeps) sampler.note(part.samples.back().outputs);
      } catch (const std::exception& error) {
        if (part.failed++ == 0) part.failure = error.what();
      }
      part.seconds = Seconds(Clock::now() - start_).count();
      if (is_last) return part;
    }
  }

 private:
  bool is_over(double elapsed) const {
    return stop_.stop_possible() ? stop_.stop_requested() : limits_.seconds && elapsed >= *limits_.seconds;
  }

  double progress(double elapsed, size_t turn) const {
    return std::max(limits_.seconds ? elapsed / *limits_.seconds : 0,
                    limits_.requests ? static_cast<double>(turn) / static_cast<double>(*limits_.requests) : 0);
  }

  void send(size_t thread, size_t count, bool keeps, Round& part) const {
    const size_t place = count % crew_.model_count_;
    const size_t model = crew_.first_model_ + place;
    const Workload& workload = crew_.workloads_[model];
    const auto call = [&](Caller& caller, size_t example, const Tensors& inputs, uint64_t number) {
      part.calls.push_back({{model, number}, milliseconds_of(caller, example)});
      part.items += workload.items_in(inputs);
      if (keeps) part.samples.push_back({{model, number}, thread, caller.take_outputs()});
    };
    if (crew_.varies_) {
      // Each count of threads has its own sequence, so that it too meets new shapes.
      const uint64_t number = (uint64_t{threads_} << 32U) + count;
      const Tensors inputs = workload.request(number);
      call(*crew_.side_.open(model, thread, {&inputs, 1}), 0, inputs, number);
    } else {
      const Member& member = *crew_.members_[thread];
      const size_t example = count / crew_.model_count_ % kExamplesPerThread;
      call(*member.callers[place], example, member.examples[place][example], thread * kExamplesPerThread + example);
    }
  }

  Crew& crew_;
  Limits limits_;
  std::stop_token stop_;
  size_t threads_;
  Latch all_awake_;
  std::once_flag started_;
  Clock::time_point start_;
  std::atomic<size_t> turns_ = 0;
};

Crew::Crew(Side& side, std::span<const Workload> workloads, size_t first_model, size_t model_count)
    : side_(side),
      workloads_(workloads),
      first_model_(first_model),
      model_count_(model_count),
      varies_(std::ranges::any_of(workloads.subspan(first_model, model_count), &Workload::varies)) {}

Crew::~Crew() = default;

void Crew::load(size_t threads) {
  for (size_t model = first_model_; model < first_model_ + model_count_; ++model) side_.load(model, threads);
}

double Crew::start() { return add_member(); }

void Crew::warm(size_t threads) {
  for (size_t model = first_model_; !varies_ && model < first_model_ + model_count_; ++model) {
    side_.warm(model, workloads_[model].request(0), threads);
  }
}

void Crew::grow_to(size_t threads) {
  while (members_.size() < threads) add_member();
}

// Gives the seconds that the side took.
double Crew::add_member() {
  const size_t thread = members_.size();
  Member& member = *members_.emplace_back(std::make_unique<Member>());
  member.examples.resize(model_count_);
  Seconds taken{0};
  const auto open = [&](size_t model, std::vector<Tensors>& examples) {
    if (varies_) examples.push_back(workloads_[model].smallest_request());
    for (size_t i = 0; !varies_ && i < kExamplesPerThread; ++i) {
      examples.push_back(workloads_[model].request(thread * kExamplesPerThread + i));
    }
    const Clock::time_point start = Clock::now();
    Caller& caller = *member.callers.emplace_back(side_.open(model, thread, examples));
    if (varies_ || thread == 0) caller.call(0);
    taken += Clock::now() - start;
  };
  for (size_t place = 0; place < model_count_; ++place) {
    member.worker.start([&] { open(first_model_ + place, member.examples[place]); }).get();
  }
  return taken.count();
}

Round Crew::run(const Limits& limits, const std::stop_token& stop) {
  Shift shift(*this, limits, stop);
  std::vector<Round> parts(members_.size());
  std::vector<std::future<void>> ends;
  ends.reserve(parts.size());
  for (size_t thread = 0; thread < parts.size(); ++thread) {
    ends.push_back(members_[thread]->worker.start([&, thread] { parts[thread] = shift.work(thread); }));
  }
  // All threads stop before one's failure is thrown.
  for (const std::future<void>& end : ends) end.wait();
  for (std::future<void>& end : ends) end.get();

  Round round;
  for (Round& part : parts) add_to(round, std::move(part));
  return round;
}

float Crew::repeat(RequestId request, int times) {
  const Tensors inputs = workloads_[request.model].request(request.number);
  float least = std::numeric_limits<float>::infinity();
  const auto work = [&] {
    const std::unique_ptr<Caller> caller = side_.open(request.model, 0, {&inputs, 1});
    for (int i = 0; i < times; ++i) least = std::min(least, milliseconds_of(*caller, 0));
  };
  members_[0]->worker.start(work).get();
  return least;
}

}  // namespace lw::cli
