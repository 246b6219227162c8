#include "state/cache.h"

#include <algorithm>

namespace lw::state {
namespace {

// A tensor as [outer, tokens, inner], with the inner size in bytes.
struct Rows {
  Rows(const StateTensor& tensor, const Shape& shape)
      : outer(element_count(std::span(shape).first(tensor.axis))),
        tokens(shape[tensor.axis]),
        inner(element_count(std::span(shape).subspan(tensor.axis + 1)) * size_of(tensor.dtype)) {}

  size_t outer;
  size_t tokens;
  size_t inner;
};

// From the entries to the whole tensors, or else the other way.
void transpose_entries(Lease& lease, const CacheLayout& layout, const Tensor& entries, std::span<const Tensor> whole,
                       bool from_entries) {
  for (size_t i = 0; i < whole.size(); ++i) {
    const Rows rows(layout.tensors[i], whole[i].shape);
    for (size_t row = 0; row < rows.outer; ++row) {
      std::byte* const entry = static_cast<std::byte*>(entries.data) + layout.tensors[i].offset + row * rows.inner;
      std::byte* const dense = static_cast<std::byte*>(whole[i].data) + row * rows.tokens * rows.inner;
      lease.copy(from_entries ? Copy{dense, entry, rows.inner, rows.tokens, rows.inner, layout.entry_bytes}
                              : Copy{entry, dense, rows.inner, rows.tokens, layout.entry_bytes, rows.inner});
    }
  }
}

}  // namespace

bool Cache::can_be_paged() const {
  const auto fits = [&](const Page& page, const StateTensor& tensor) {
    return page->shape == tensor.shape_with(tokens_);
  };
  return whole_.empty() || std::ranges::equal(whole_, layout_->tensors, fits);
}

size_t Cache::pages_for(int64_t tokens) const {
  return static_cast<size_t>((tokens + layout_->page_tokens - 1) / layout_->page_tokens);
}

Tensor Cache::allocate_entries(Lease& lease, int64_t count) const {
  const DType dtype = layout_->tensors[0].dtype;
  return lease.tensor_of(lease.allocate(dtype, {count, static_cast<int64_t>(layout_->entry_bytes / size_of(dtype))}));
}

std::byte* Cache::entry_at(Lease& lease, int64_t token) const {
  return static_cast<std::byte*>(lease.tensor_of(pages_[token / layout_->page_tokens]).data) +
         token % layout_->page_tokens * layout_->entry_bytes;
}

void Cache::for_each_stretch(Lease& lease, int64_t first, int64_t end,
                             const std::function<void(std::byte*, size_t, size_t)>& visit) const {
  for (int64_t token = first; token < end;) {
    const int64_t count = std::min(end - token, layout_->page_tokens - token % layout_->page_tokens);
    visit(entry_at(lease, token), (token - first) * layout_->entry_bytes, count * layout_->entry_bytes);
    token += count;
  }
}

void Cache::truncate(Lease& lease, int64_t tokens) {
  if (tokens == 0) {
    *this = Cache(*layout_);
    return;
  }
  for (size_t i = 0; i < whole_.size(); ++i) {
    const StateTensor& tensor = layout_->tensors[i];
    const Tensor from = lease.tensor_of(whole_[i]);
    const Rows rows(tensor, from.shape);
    Shape shape = from.shape;
    shape[tensor.axis] = tokens;
    whole_[i] = lease.allocate(tensor.dtype, shape);
    const size_t width = tokens * rows.inner;
    lease.copy({lease.tensor_of(whole_[i]).data, from.data, width, rows.outer, width, rows.tokens * rows.inner});
  }
  lease.wait();
  tokens_ = tokens;
  pages_.resize(std::min(pages_.size(), pages_for(tokens)));
  shared_pages_ = std::min(shared_pages_, pages_.size());
}

std::vector<Tensor> Cache::tensors(Lease& lease) {
  std::vector<Tensor> found;
  if (whole_.empty() && tokens_ == 0) {
    for (const StateTensor& tensor : layout_->tensors)
      found.push_back(Tensor::allocate(tensor.dtype, tensor.shape_with(0)));
    return found;
  }
  std::vector<Page> whole = whole_;
  for (const StateTensor& tensor : std::span(layout_->tensors).subspan(whole.size()))
    whole.push_back(lease.allocate(tensor.dtype, tensor.shape_with(tokens_)));
  for (const Page& page : whole) found.push_back(lease.tensor_of(page));
  if (!whole_.empty()) return found;
  const Tensor entries = allocate_entries(lease, tokens_);
  for_each_stretch(lease, 0, tokens_, [&](const std::byte* in_page, size_t offset, size_t bytes) {
    lease.copy({static_cast<std::byte*>(entries.data) + offset, in_page, bytes});
  });
  transpose_entries(lease, *layout_, entries, found, true);
  lease.wait();
  replace(std::move(whole));
  return found;
}

void Cache::replace(std::vector<Page> tensors) {
  *this = Cache(*layout_);
  whole_ = std::move(tensors);
  tokens_ = whole_[0]->shape[layout_->tensors[0].axis];
}

void Cache::move_to_pages(Lease& lease) {
  if (whole_.empty()) return;
  const std::vector<Tensor> whole = tensors(lease);
  const int64_t count = tokens_;
  *this = Cache(*layout_);
  if (count == 0) return;
  const Tensor entries = room_for(lease, count);
  transpose_entries(lease, *layout_, entries, whole, false);
  append(lease, entries);
}

Tensor Cache::table(Lease& lease, int64_t capacity) {
  move_to_pages(lease);
  std::vector<int64_t> table{tokens_};
  for (const Page& page : pages_) table.push_back(reinterpret_cast<intptr_t>(lease.tensor_of(page).data));
  table.resize(std::max(table.size(), pages_for(capacity) + 1));
  return Tensor::copy_of(DType::Int64, {1, std::ssize(table)}, table);
}

void Cache::reserve(Lease& lease, int64_t count) {
  const Shape page_shape{layout_->page_tokens, static_cast<int64_t>(layout_->entry_bytes)};
  if (const int64_t used = tokens_ % layout_->page_tokens; used > 0 && pages_.size() <= shared_pages_) {
    Page own = lease.allocate(DType::UInt8, page_shape);
    lease.copy({lease.tensor_of(own).data, lease.tensor_of(pages_.back()).data, used * layout_->entry_bytes});
    lease.wait();
    pages_.back() = std::move(own);
    shared_pages_ = pages_.size() - 1;
  }
  while (pages_.size() < pages_for(tokens_ + count)) pages_.push_back(lease.allocate(DType::UInt8, page_shape));
}

// Entries that fall into one page are written there at once.
Tensor Cache::room_for(Lease& lease, int64_t count) {
  move_to_pages(lease);
  if (count > 0) reserve(lease, count);
  if (count == 0 || pages_for(tokens_ + 1) != pages_for(tokens_ + count)) return allocate_entries(lease, count);
  const DType dtype = layout_->tensors[0].dtype;
  const Shape shape{count, static_cast<int64_t>(layout_->entry_bytes / size_of(dtype))};
  return {dtype, shape, entry_at(lease, tokens_), nullptr, Memory::Device};
}

void Cache::append(Lease& lease, const Tensor& entries) {
  const int64_t end = tokens_ + entries.shape[0];
  for_each_stretch(lease, tokens_, end, [&](std::byte* in_page, size_t offset, size_t bytes) {
    const std::byte* const from = static_cast<const std::byte*>(entries.data) + offset;
    if (from != in_page) lease.copy({in_page, from, bytes});
  });
  lease.wait();
  tokens_ = end;
}

}  // namespace lw::state
