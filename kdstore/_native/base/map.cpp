#include "base/map.hpp"

#include <atomic>

#include "base/exclusive.hpp"
#include "base/system.hpp"

namespace kd {

// The handler may run on any thread at any time, so ranges are reused but never freed.
struct GuardedRange {
  std::atomic<u64> changes{0};  // odd while the next three are being changed
  std::atomic<u8*> first{nullptr};
  std::atomic<size_t> size{0};
  std::atomic<bool> writable{false};
  std::atomic<bool> faulted{false};
  GuardedRange* next = nullptr;
  GuardedRange* next_unused = nullptr;

  void cover(u8* new_first, size_t new_size, bool is_writable) {
    ++changes;
    first = new_first, size = new_size, writable = is_writable, faulted = false;
    ++changes;
  }

  bool holds(const void* address) const {
    const u64 before = changes;
    const bool inside = std::uintptr_t(address) - std::uintptr_t(first.load()) < size;
    return inside && before % 2 == 0 && changes == before;
  }
};

namespace {

std::atomic<GuardedRange*> all_ranges{nullptr};
GuardedRange* unused_ranges = nullptr;

bool replace_with_zeros(const void* address) {
  GuardedRange* range = all_ranges;
  while (range && !range->holds(address)) range = range->next;
  if (!range) return false;
  range->faulted = true;
  return os::replace_with_zeros(range->first, range->size, range->writable);
}

}  // namespace

void guard_maps() { os::catch_bus_errors(replace_with_zeros); }

Map::Map(int descriptor, size_t size, bool writable) : size_(size), writable_(writable) {
  guard_maps();
  const Exclusive exclusive;
  if (!unused_ranges) {
    unused_ranges = new GuardedRange;
    unused_ranges->next = all_ranges;
    all_ranges = unused_ranges;
  }
  data_ = static_cast<u8*>(os::map_file(descriptor, size, writable));
  range_ = unused_ranges;
  unused_ranges = range_->next_unused;
  range_->cover(data_, size, writable);
  if (is_advised()) set_readahead(false);
}

void Map::set_readahead(bool on) const {
  os::advise(data_, size_, on ? os::Advice::kReadAhead : os::Advice::kNoReadAhead);
}

Map::~Map() {
  range_->cover(nullptr, 0, false);
  os::unmap(data_, size_);
  const Exclusive exclusive;
  range_->next_unused = unused_ranges;
  unused_ranges = range_;
}

bool Map::faulted() const { return range_->faulted; }

}  // namespace kd
