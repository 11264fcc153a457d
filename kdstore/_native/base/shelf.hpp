// One thing for each segment, which is opened when it is first needed.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/basics.hpp"

namespace kd {

template <class T>
class Shelf {
 public:
  // Any thread may call it, and it keeps what it gives alive.
  using Opener = std::function<const T*(u32)>;

  Shelf(size_t size, Opener open) : items_(size), open_(std::move(open)) {}
  explicit Shelf(const T& only) : items_(1) { items_[0] = &only; }
  Shelf(const Shelf&) = delete;

  size_t size() const { return items_.size(); }

  const T& open(u32 number) const {
    const T* item = items_[number].load(std::memory_order_acquire);
    if (!item) items_[number].store(item = open_(number), std::memory_order_release);
    return *item;
  }
  KD_INLINE const T& opened(u32 number) const {
    return *items_[number].load(std::memory_order_acquire);
  }

 private:
  mutable std::vector<std::atomic<const T*>> items_;
  const Opener open_;
};

}  // namespace kd
