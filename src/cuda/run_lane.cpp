#include "cuda/run_lane.h"

#include <algorithm>
#include <shared_mutex>
#include <utility>

#include "base/host_copy.h"

namespace lw::cuda {
namespace {

// Joins staged copies that are neighbours on both sides, since each copy costs microseconds however small it is.
class CopyJoiner {
 public:
  explicit CopyJoiner(CUstream stream) : stream_(stream) {}

  void add(std::byte* to, const std::byte* from, size_t bytes) {
    const size_t offset = plan::aligned_size(bytes_);
    if (bytes_ > 0 && to == to_ + offset && from == from_ + offset) {
      bytes_ = offset + bytes;
      return;
    }
    flush();
    to_ = to;
    from_ = from;
    bytes_ = bytes;
  }

  void flush() { copy_async(to_, from_, std::exchange(bytes_, 0), stream_); }

 private:
  CUstream stream_;
  std::byte* to_ = nullptr;
  const std::byte* from_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace

Memory locate(const Gpu& gpu, const Tensor& tensor, std::string_view role, const std::string& name) {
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

RunLane::RunLane(Gpu& gpu, Stream stream)
    : gpu_(gpu), stream_(std::move(stream)), arena_(std::make_shared<Arena>(gpu)) {}

void RunLane::run(const plan::Plan& plan, const Schedule& schedule, const Placement& placement,
                  const Request& request) {
  const plan::Binding& binding = schedule.binding();
  const auto add = [&](std::vector<Transfer>& list, const Tensor& tensor, const plan::Port& port,
                       std::string_view role) {
    if (tensor.count() == 0) return;
    list.push_back({static_cast<std::byte*>(tensor.data), placement.arena + binding.offsets[port.buffer],
                    tensor.bytes(), locate(gpu_, tensor, role, port.name) == Memory::Host});
  };
  plan::Status status;
  uploads_.clear();
  downloads_.clear();
  for (size_t i = 0; i < plan.inputs.size(); ++i) add(uploads_, request.inputs[i], plan.inputs[i], "input");
  if (!plan.checks.empty()) {
    uploads_.push_back(
        {reinterpret_cast<std::byte*>(&status), placement.arena + binding.status_offset, sizeof(status)});
    downloads_.push_back(uploads_.back());
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) add(downloads_, *request.outputs[i], plan.outputs[i], "output");
  stage();

  try {
    const std::shared_lock beside_other_runs(gpu_.turnstile);
    upload();
    schedule.run(placement, stream_.get());
    download();
    synchronise(stream_.get());
  } catch (...) {
    driver().cuStreamSynchronize(stream_.get());  // nothing may touch the caller's memory after this call
    throw;
  }
  for (const Transfer& transfer : downloads_) {
    if (transfer.is_pageable) copy_in_pieces(transfer.outside, transfer.staged, transfer.bytes);
    plan::throw_if_failed(plan.checks, binding.sizes, status);
  }
}

// Results come down only after the inputs have gone up, so both use the same memory.
void RunLane::stage() {
  constexpr size_t kLeastBytes = size_t{64} * 1024;
  const auto lay_out = [](std::vector<Transfer>& list, std::byte* base) {
    size_t bytes = 0;
    for (Transfer& transfer : list) {
      if (!transfer.is_pageable) continue;
      if (base != nullptr) transfer.staged = base + bytes;
      bytes += plan::aligned_size(transfer.bytes);
    }
    return bytes;
  };
  const size_t needed = std::max(lay_out(uploads_, nullptr), lay_out(downloads_, nullptr));
  if (needed == 0) return;
  if (needed > staging_bytes_) {
    const size_t bytes = std::max({needed, 2 * staging_bytes_, kLeastBytes});
    staging_.push_back(allocate_pinned(gpu_, bytes));
    staging_bytes_ = bytes;
  }
  lay_out(uploads_, staging_.back().get());
  lay_out(downloads_, staging_.back().get());
}

// A large tensor goes in pieces, so that one travels while the next is staged.
void RunLane::upload() {
  CopyJoiner copies(stream_.get());
  for (const Transfer& transfer : uploads_) {
    if (!transfer.is_pageable) {
      copy_async(transfer.inside, transfer.outside, transfer.bytes, stream_.get());
      continue;
    }
    copy_in_pieces(transfer.staged, transfer.outside, transfer.bytes, [&](size_t first, size_t end) {
      copies.add(transfer.inside + first, transfer.staged + first, end - first);
      if (end < transfer.bytes) copies.flush();
    });
  }
  copies.flush();
}

void RunLane::download() {
  CopyJoiner copies(stream_.get());
  for (const Transfer& transfer : downloads_) {
    if (transfer.is_pageable) {
      copies.add(transfer.staged, transfer.inside, transfer.bytes);
    } else {
      copy_async(transfer.outside, transfer.inside, transfer.bytes, stream_.get());
    }
  }
  copies.flush();
}

}  // namespace lw::cuda
