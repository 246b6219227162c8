#include "trace/span.h"

#include <array>
#include <utility>

#include "base/format.h"
#include "trace/nvtx.h"
#include "trace/recording.h"

namespace lw::trace {
namespace {

thread_local const Subject* batch_of_thread = nullptr;

std::string label_of(Kind kind, const Subject& subject) {
  if (kind == Kind::Batch) return text("batch of {}: {}", subject.requests, printable(subject.model));
  if (subject.model.empty()) return name_of(kind);
  return text("{}: {}", name_of(kind), printable(subject.model));
}

Time time_now() { return std::chrono::steady_clock::now(); }

}  // namespace

const char* name_of(Kind kind) {
  constexpr std::array kNames{"queue",    "wait for memory",     "batch",  "stage", "copy in", "compute", "copy out",
                              "fallback", "wait for the device", "enqueue"};
  return kNames.at(static_cast<size_t>(kind));
}

struct Span::Open {
  Kind kind;
  Subject own;
  const Subject* batch = batch_of_thread;  // a stage's batch runs inside that of its whole request
  bool is_part = false;
  Timed timed = Timed::Here;
  NvtxRange range;
  Time start = time_now();
};

Span::Open* Span::begin(Kind kind, Subject subject) {
  auto open = std::make_unique<Open>(Open{kind, std::move(subject)});
  if (has_nvtx_tool()) open->range.begin(label_of(kind, open->own).c_str(), kind == Kind::Queue);
  if (kind == Kind::Batch) batch_of_thread = &open->own;
  return open.release();
}

Span::Open* Span::begin_part(Kind kind, Timed timed) noexcept {
  if (batch_of_thread == nullptr) return nullptr;
  Open* const open = new (std::nothrow) Open{.kind = kind, .is_part = true, .timed = timed};
  if (open != nullptr && has_nvtx_tool()) open->range.begin(name_of(kind), false);
  return open;
}

void Span::Finish::operator()(Open* open) const noexcept {
  const std::unique_ptr<Open> owned(open);
  if (open->kind == Kind::Batch) batch_of_thread = open->batch;
  if (open->timed == Timed::Here)
    Recording::add({open->start, time_now(), open->kind}, open->is_part ? *open->batch : open->own);
  open->range.end();
}

void Span::add_gpu_part(Kind kind, Time start, Time end) noexcept {
  if (batch_of_thread != nullptr) Recording::add({start, end, kind, true}, *batch_of_thread);
}

}  // namespace lw::trace
