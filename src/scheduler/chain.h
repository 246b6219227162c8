#pragma once

#include <cstddef>

namespace lw {

// A queue that never allocates, since its items hold the links, as `T* next`. An item is in one chain at a time.
template <typename T>
class Chain {
 public:
  Chain() = default;
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  bool empty() const { return first_ == nullptr; }
  size_t size() const { return size_; }

  // Null if it is empty.
  T* front() const { return first_; }

  void push_back(T& item) {
    item.next = nullptr;
    *end_ = &item;
    end_ = &item.next;
    ++size_;
  }

  T* pop_front() { return empty() ? nullptr : unlink(first_); }

  // False if the item is not there.
  bool erase(const T& item) {
    T** link = &first_;
    while (*link != nullptr && *link != &item) link = &(*link)->next;
    return *link != nullptr && unlink(*link) != nullptr;
  }

 private:
  T* unlink(T*& link) {
    T* const item = link;
    link = item->next;
    if (link == nullptr) end_ = &link;
    --size_;
    return item;
  }

  T* first_ = nullptr;
  T** end_ = &first_;
  size_t size_ = 0;
};

}  // namespace lw
