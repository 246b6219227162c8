#include "cuda/run_lane.h"

#include <algorithm>
#include <shared_mutex>

#include "base/host_copy.h"
#include "device/planned_executable.h"

namespace lw::cuda {
namespace {

// Each copy costs microseconds however small it is, so staged tensors wait for their neighbours up to this size.
constexpr ptrdiff_t kBytesWorthACopy = ptrdiff_t{256} * 1024;

}  // namespace

Memory locate(const Gpu& gpu, const Tensor& tensor, std::string_view role, std::string_view name) {
  unsigned type = 0;
  CUcontext context = nullptr;
  int ordinal = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> values{&type, &context, &ordinal};
  check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                        as_device_pointer(tensor.data)),
        "find where a tensor lies");
  // Memory from a pool, or mapped by hand, belongs to a GPU but to no context.
  const bool is_ours = context == gpu.context || (context == nullptr && ordinal == gpu.ordinal);
  if (type != CU_MEMORYTYPE_DEVICE) return type == CU_MEMORYTYPE_HOST && is_ours ? Memory::Pinned : Memory::Host;
  if (is_ours) return Memory::Device;
  fail(ErrorKind::WrongContext,
       "{} {}: its memory belongs to another CUDA context, on GPU {}; allocate it in the primary context of cuda:{}",
       role, quote(name), ordinal, gpu.ordinal);
}

void RunLane::run(const plan::Plan& plan, const Schedule& schedule, const Placement& placement, const Batch& batch,
                  std::span<const Tensor> tables) {
  if (batch.is_urgent && !urgent_stream_) urgent_stream_ = create_urgent_stream(gpu_);
  CUstream stream = batch.is_urgent ? urgent_stream_.get() : stream_.get();
  plan::Status status;
  list_transfers(plan, schedule.binding(), placement.arena, batch, tables, status);
  const PinnedPool::Block staging = stage();
  const auto staging_span = [&] { return staging ? trace::Span::of_batch(trace::Kind::Stage) : trace::Span(); };

  try {
    const std::shared_lock beside_other_runs(gpu_.turnstile);
    LaneTimer::Run timed(timer_, stream);
    trace::Span staging_inputs = staging_span();
    upload(stream);
    staging_inputs.end();
    timed.next();
    schedule.run(placement, stream);
    timed.next();
    download(stream);
    timed.next();
    synchronise(stream);
    timed.finish();
  } catch (...) {
    // Nothing may touch the callers' memory after this call. A fatal error, which a library may have met first, wins.
    synchronise(stream);
    throw;
  }
  const trace::Span staging_outputs = staging_span();
  for (const Transfer& transfer : downloads_) {
    if (transfer.staged != nullptr) copy_in_pieces(transfer.outside, transfer.staged, transfer.bytes);
    if (&transfer == &downloads_.front())
      throw_if_failed(plan.checks, schedule.binding().sizes, status, schedule.calls_library());
  }
}

void RunLane::list_transfers(const plan::Plan& plan, const plan::Binding& binding, std::byte* arena, const Batch& batch,
                             std::span<const Tensor> tables, plan::Status& status) {
  uploads_.clear();
  downloads_.clear();
  for_each_stretch(plan, binding, batch, tables, [&](const Stretch& stretch) {
    uploads_.push_back({static_cast<std::byte*>(stretch.data), arena + binding.offsets[stretch.buffer] + stretch.offset,
                        stretch.bytes, stretch.memory == Memory::Host});
  });
  if (const size_t bytes = status_bytes(plan); bytes > 0) {
    uploads_.push_back({reinterpret_cast<std::byte*>(&status), arena + binding.status_offset, bytes});
    downloads_.push_back(uploads_.back());
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    std::byte* next = arena + binding.offsets[plan.outputs[i].buffer];
    for (const Request* request : batch.requests) {
      const Tensor& output = *request->outputs[i];
      if (output.count() == 0) continue;
      downloads_.push_back({static_cast<std::byte*>(output.data), next, output.bytes(), output.memory == Memory::Host});
      next += output.bytes();
    }
  }
}

// Results come down only after the inputs have gone up, so both use the same memory. Neighbours in the arena lie the
// same way in staging. Without a block, the driver copies from and to pageable memory itself, more slowly.
PinnedPool::Block RunLane::stage() {
  const auto lay_out = [](std::vector<Transfer>& list, std::byte* base) {
    size_t end = 0;
    const std::byte* previous_end = nullptr;
    for (Transfer& transfer : list) {
      const auto gap = previous_end == nullptr ? SIZE_MAX : static_cast<size_t>(transfer.inside - previous_end);
      previous_end = transfer.is_pageable ? transfer.inside + transfer.bytes : nullptr;
      if (!transfer.is_pageable) continue;
      transfer.joins_previous = gap < plan::aligned_size(1);
      const size_t offset = transfer.joins_previous ? end + gap : (end == 0 ? 0 : plan::aligned_size(end));
      if (base != nullptr) transfer.staged = base + offset;
      end = offset + transfer.bytes;
    }
    return end;
  };
  const size_t needed = std::max(lay_out(uploads_, nullptr), lay_out(downloads_, nullptr));
  PinnedPool::Block block = needed == 0 ? nullptr : pinned_->try_take_for_staging(needed);
  lay_out(uploads_, block.get());
  lay_out(downloads_, block.get());
  return block;
}

// A large tensor goes in pieces, so that one travels while the next is staged.
void RunLane::upload(CUstream stream) {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  const std::byte* staged_end = nullptr;
  const auto send = [&] {
    upload_async(to, from, staged_end - from, stream);
    to += staged_end - from;
    from = staged_end;
  };
  for (const Transfer& transfer : uploads_) {
    if (transfer.staged == nullptr) {
      copy_async(transfer.inside, transfer.outside, transfer.bytes, stream);
      continue;
    }
    if (!transfer.joins_previous) {
      send();
      to = transfer.inside;
      from = transfer.staged;
    }
    copy_in_pieces(transfer.staged, transfer.outside, transfer.bytes, [&](size_t /*first*/, size_t end) {
      staged_end = transfer.staged + end;
      if (staged_end - from >= kBytesWorthACopy) send();
    });
  }
  send();
}

void RunLane::download(CUstream stream) {
  for (auto first = downloads_.begin(); first != downloads_.end();) {
    auto last = first;
    if (first->staged == nullptr) {
      copy_async(first->outside, first->inside, first->bytes, stream);
    } else {
      while (last + 1 != downloads_.end() && (last + 1)->joins_previous) ++last;
      download_async(first->staged, first->inside, last->inside + last->bytes - first->inside, stream);
    }
    first = last + 1;
  }
}

}  // namespace lw::cuda
