// One session's tokens of a cache. They lie in pages, or in whole tensors as a model's own plans take them.
#pragma once

#include "device/page_store.h"
#include "state/layout.h"

namespace lw::state {

using Page = std::shared_ptr<PageStore::Page>;
using Lease = PageStore::Lease;

// A copy shares the memory. It writes only after the end of the original's tokens, so a request can work on a copy and
// leave the original as it was. For two that both go on, call `share` first.
class Cache {
 public:
  explicit Cache(const CacheLayout& layout) : layout_(&layout) {}

  // Those of its first tensor.
  int64_t tokens() const { return tokens_; }

  // Whether the tensors have equally many tokens, and the shapes that entries are laid out for.
  bool can_be_paged() const;

  void share() { shared_pages_ = pages_.size(); }
  void truncate(Lease& lease, int64_t tokens);

  std::vector<Tensor> tensors(Lease& lease);
  void replace(std::vector<Page> tensors);

  // As ir::Past defines it, with room for at least `capacity` tokens.
  Tensor table(Lease& lease, int64_t capacity);

  // Gives the memory for the [count, entry] that follow. Once they are written, `append` it.
  Tensor room_for(Lease& lease, int64_t count);
  void append(Lease& lease, const Tensor& entries);

 private:
  size_t pages_for(int64_t tokens) const;
  Tensor allocate_entries(Lease& lease, int64_t count) const;
  std::byte* entry_at(Lease& lease, int64_t token) const;
  void move_to_pages(Lease& lease);
  void reserve(Lease& lease, int64_t count);

  // Calls `visit` with each stretch of the tokens from `first` to `end` that is in one page, and their bytes so far.
  void for_each_stretch(Lease& lease, int64_t first, int64_t end,
                        const std::function<void(std::byte* in_page, size_t offset, size_t bytes)>& visit) const;

  const CacheLayout* layout_;
  int64_t tokens_ = 0;
  std::vector<Page> whole_;  // by tensor; if there are any, there are no pages
  std::vector<Page> pages_;
  size_t shared_pages_ = 0;  // the first so many may be a fork's too, and are copied before they are written
};

}  // namespace lw::state
