// Uninitialised storage, so that pages never used are never touched.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "base/system.hpp"

namespace kd {

template <class T>
class Buffer {
 public:
  explicit Buffer(std::size_t count = 0) {
    if (count) allocate(count * sizeof(T));
  }

  // The system zeroes a large one's pages only as they are first written.
  static Buffer of_zeros(std::size_t count) {
    Buffer zeros;
    void* const memory = std::calloc(count, sizeof(T));
    if (!memory) throw std::bad_alloc();
    zeros.values_ = {static_cast<T*>(memory), Free{memory}};
    return zeros;
  }

  T* get() const { return values_.get(); }
  T& operator[](std::size_t i) const { return get()[i]; }

 private:
  static constexpr std::size_t kHugePageBytes = 2 << 20;

  // In small pages, a large buffer's faults would be a tenth of a quick batch's time.
  // Not aligned_alloc: glibc seldom reuses what that frees, so repeated buffers would pile up.
  void allocate(std::size_t bytes) {
    const bool large = bytes >= kHugePageBytes / 2;
    if (large) bytes = (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
    std::size_t room = bytes + large * kHugePageBytes;
    void *const memory = std::malloc(room), *start = memory;
    if (!memory) throw std::bad_alloc();
    if (large) {
      os::advise(std::align(kHugePageBytes, bytes, start, room), bytes, os::Advice::kHugePages);
    }
    values_ = {static_cast<T*>(start), Free{memory}};
  }

  struct Free {
    void* memory;  // as allocated: a large buffer's values start further on
    void operator()(T*) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> values_;
};

}  // namespace kd
