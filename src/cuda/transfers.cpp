#include "cuda/transfers.h"

#include <algorithm>

#include "base/host_copy.h"
#include "cuda/copier.h"
#include "device/planned_executable.h"

namespace lw::cuda {
namespace {

// Each copy costs microseconds however small it is, so staged tensors wait for their neighbours up to this size.
constexpr ptrdiff_t kBytesWorthACopy = ptrdiff_t{256} * 1024;

constexpr plan::BufferId kStatusBuffer = -1;

}  // namespace

void Transfers::list(const Schedule& schedule, const Placement& placement, const Batch& batch, plan::Status& status,
                     Memory status_memory) {
  const plan::Plan& plan = schedule.program().plan();
  const plan::Binding& binding = schedule.binding();
  uploads_.clear();
  downloads_.clear();
  buffers_ = placement.buffers;
  for_each_stretch(plan, binding, batch, [&](const Stretch& stretch) {
    uploads_.push_back({static_cast<std::byte*>(stretch.data),
                        placement.arena + binding.offsets[stretch.buffer] + stretch.offset, stretch.bytes,
                        stretch.memory, stretch.buffer});
  });
  if (const size_t bytes = status_bytes(plan); bytes > 0) {
    downloads_.push_back({reinterpret_cast<std::byte*>(&status), placement.arena + binding.status_offset, bytes,
                          status_memory, kStatusBuffer});
    uploads_.push_back(downloads_.back());
    // A caller's graph would find its previous launch's status there.
    if (status_memory != Memory::Host) uploads_.back().outside = nullptr;
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const plan::BufferId buffer = plan.outputs[i].buffer;
    std::byte* next = placement.arena + binding.offsets[buffer];
    for (const Request* request : batch.requests) {
      const std::optional<Tensor>& output = request->outputs[i];
      if (!output || output->count() == 0) continue;
      downloads_.push_back({static_cast<std::byte*>(output->data), next, output->bytes(), output->memory, buffer});
      next += downloads_.back().bytes;
    }
  }
}

// Steps may read an input after they have written an output, and may read an output. So no output is written in place
// over an input that is read in place, nor over another output.
void Transfers::leave_in_place(const Schedule& schedule) {
  const auto is_suitable = [&](const Transfer& transfer) {
    return transfer.memory == Memory::Device && as_device_pointer(transfer.outside) % kLeastAlignment == 0 &&
           schedule.gains_in_place(transfer.buffer, transfer.bytes) &&
           transfer.bytes == schedule.program().plan().bytes_of(transfer.buffer, schedule.binding().sizes);
  };
  const auto is_in_place = [&](const Transfer& transfer) {
    return transfer.memory == Memory::Device && buffers_[transfer.buffer] == transfer.outside;
  };
  for (const Transfer& input : uploads_) {
    if (is_suitable(input)) buffers_[input.buffer] = input.outside;
  }
  for (const Transfer& output : downloads_) {
    const auto overlaps = [&](const Transfer& other) {
      return &other != &output && std::less()(other.outside, output.outside + output.bytes) &&
             std::less()(output.outside, other.outside + other.bytes);
    };
    const auto is_overwritten = [&](const Transfer& input) { return is_in_place(input) && overlaps(input); };
    if (is_suitable(output) && std::ranges::none_of(downloads_, overlaps) &&
        std::ranges::none_of(uploads_, is_overwritten))
      buffers_[output.buffer] = output.outside;
  }
  std::erase_if(uploads_, is_in_place);
  std::erase_if(downloads_, is_in_place);
}

// Results come down only after the inputs have gone up, so both use the same memory. Neighbours in the arena lie the
// same way in staging.
PinnedPool::Block Transfers::stage(PinnedPool& pool) {
  const auto lay_out = [](std::vector<Transfer>& list, std::byte* base) {
    size_t end = 0;
    const std::byte* previous_end = nullptr;
    for (Transfer& transfer : list) {
      const bool is_pageable = transfer.memory == Memory::Host;
      const auto gap = previous_end == nullptr ? SIZE_MAX : static_cast<size_t>(transfer.inside - previous_end);
      previous_end = is_pageable ? transfer.inside + transfer.bytes : nullptr;
      if (!is_pageable) continue;
      transfer.joins_previous = gap < plan::aligned_size(1);
      const size_t offset = transfer.joins_previous ? end + gap : (end == 0 ? 0 : plan::aligned_size(end));
      if (base != nullptr) transfer.staged = base + offset;
      end = offset + transfer.bytes;
    }
    return end;
  };
  const size_t needed = std::max(lay_out(uploads_, nullptr), lay_out(downloads_, nullptr));
  PinnedPool::Block block = needed == 0 ? nullptr : pool.try_take_for_staging(needed);
  lay_out(uploads_, block.get());
  lay_out(downloads_, block.get());
  return block;
}

size_t Transfers::bytes_on_the_link() const {
  size_t bytes = 0;
  for (const std::vector<Transfer>* list : {&uploads_, &downloads_}) {
    for (const Transfer& transfer : *list) bytes += transfer.memory == Memory::Device ? 0 : transfer.bytes;
  }
  return bytes;
}

// A large tensor goes in pieces, so that one travels while the next is staged.
void Transfers::upload(Gpu& gpu, CUstream stream) const {
  Copier copier(gpu, stream);
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  const std::byte* staged_end = nullptr;
  const auto send = [&] {
    copier.upload(to, from, staged_end - from, Memory::Pinned);
    to += staged_end - from;
    from = staged_end;
  };
  for (const Transfer& transfer : uploads_) {
    if (transfer.staged == nullptr) {
      copier.upload(transfer.inside, transfer.outside, transfer.bytes, transfer.memory);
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
  copier.flush();
}

void Transfers::download(Gpu& gpu, CUstream stream) const {
  Copier copier(gpu, stream);
  for (auto first = downloads_.begin(); first != downloads_.end();) {
    auto last = first;
    if (first->staged == nullptr) {
      copier.download(first->outside, first->inside, first->bytes, first->memory);
    } else {
      while (last + 1 != downloads_.end() && (last + 1)->joins_previous) ++last;
      copier.download(first->staged, first->inside, last->inside + last->bytes - first->inside, Memory::Pinned);
    }
    first = last + 1;
  }
  copier.flush();
}

void Transfers::unstage(const std::function<void()>& check_status) const {
  for (const Transfer& transfer : downloads_) {
    if (transfer.staged != nullptr) copy_in_pieces(transfer.outside, transfer.staged, transfer.bytes);
    if (transfer.buffer == kStatusBuffer) check_status();
  }
}

}  // namespace lw::cuda
