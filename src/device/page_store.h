// Device memory for state between requests. What no request is using moves to the host when the budget needs room.
#pragma once

#include <list>

#include "base/writer_first_mutex.h"
#include "device/stream.h"

namespace lw {

// Safe from any thread.
class PageStore final : public Reclaimer, public std::enable_shared_from_this<PageStore> {
 public:
  // A tensor whose address holds only while a lease has it.
  class Page {
   public:
    Page(std::shared_ptr<PageStore> store, Tensor tensor);
    Page(const Page&) = delete;
    Page& operator=(const Page&) = delete;
    ~Page();

    const DType dtype;
    const Shape shape;

   private:
    friend class PageStore;

    const std::shared_ptr<PageStore> store_;
    // The store's lock guards the rest.
    Tensor tensor_;
    int leases_ = 0;
    std::list<Page*> own_node_{this};  // empty while it is among the movable ones, so that joining them cannot fail
    const std::list<Page*>::iterator node_ = own_node_.begin();
  };

  // Keeps pages on the device for one request. It belongs to one thread.
  class Lease {
   public:
    explicit Lease(PageStore& store) : store_(store) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    // These throw OutOfMemory.
    std::shared_ptr<Page> allocate(DType dtype, const Shape& shape);
    Tensor tensor_of(const std::shared_ptr<Page>& page);

    // Copies are complete after `wait`, which must come before the lease ends.
    void copy(const Copy& copy);
    void wait();

    Device& device() const { return *store_.device_; }
    std::shared_ptr<Page> adopt(Tensor tensor);

   private:
    PageStore& store_;
    std::vector<std::shared_ptr<Page>> pages_;
    std::unique_ptr<DeviceStream> stream_;
  };

  static std::shared_ptr<PageStore> create(std::shared_ptr<Device> device);

  // Calls `action`. If that runs out of memory, it is called again while no other has a lease.
  void with_lease(const std::function<void(Lease&)>& action);

  bool reclaim(const Attempt& attempt) override;

 private:
  explicit PageStore(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  bool move_one_to_host();

  // These need `mutex_`.
  void mark_movable(Page& page) noexcept;
  void unmark_movable(Page& page) noexcept;

  const std::shared_ptr<Device> device_;
  std::mutex one_alone_;
  WriterFirstMutex leases_;
  std::mutex mutex_;          // guards what follows, and the pages; taken before the budget's
  std::list<Page*> movable_;  // the least recently used first
  size_t movable_bytes_ = 0;
};

}  // namespace lw
