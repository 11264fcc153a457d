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
  explicit Buffer(std::size_t count = 0) : values_(count ? allocate(count * sizeof(T)) : nullptr) {}

  // The system zeroes a large one's pages only as they are first written.
  static Buffer of_zeros(std::size_t count) {
    Buffer zeros;
    zeros.values_.reset(static_cast<T*>(std::calloc(count, sizeof(T))));
    if (!zeros.get()) throw std::bad_alloc();
    return zeros;
  }

  T* get() const { return values_.get(); }
  T& operator[](std::size_t i) const { return get()[i]; }

 private:
  static constexpr std::size_t kHugePageBytes = 2 << 20;

  // In small pages, a large buffer's faults would be a tenth of a quick batch's time.
  static T* allocate(std::size_t bytes) {
    const bool large = bytes >= kHugePageBytes / 2;
    if (large) bytes = (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
    void* memory = large ? std::aligned_alloc(kHugePageBytes, bytes) : std::malloc(bytes);
    if (!memory) throw std::bad_alloc();
    if (large) os::advise(memory, bytes, os::Advice::kHugePages);
    return static_cast<T*>(memory);
  }

  struct Free {
    void operator()(T* values) const { std::free(values); }
  };
  std::unique_ptr<T, Free> values_;
};

}  // namespace kd
