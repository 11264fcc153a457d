// Sets of numbers that any thread may unite. Each is known by its least member.
#pragma once

#include <utility>

#include "base/basics.hpp"
#include "base/buffer.hpp"

namespace kd {

class DisjointSets {
 public:
  explicit DisjointSets(u64 count) : parents_(count) {}

  // Each number is first put into a set: its own, or that of a lower one.
  void put(u64 number, u64 member) {
    __atomic_store_n(&parents_[number], member, __ATOMIC_RELAXED);
  }

  KD_INLINE u64 find(u64 number) {
    for (u64 parent; (parent = parent_of(number)) != number;) {
      const u64 next = parent_of(parent);
      if (next == parent) return parent;
      put(number, next), number = next;
    }
    return number;
  }

  KD_INLINE void unite(u64 a, u64 b) {
    while ((a = find(a)) != (b = find(b))) {
      if (a < b) std::swap(a, b);
      u64 expected = a;
      if (__atomic_compare_exchange_n(&parents_[a], &expected, b, false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED))
        return;
    }
  }

  // Ends it, and gives its memory for another use.
  Buffer<u64> release() { return std::move(parents_); }

 private:
  KD_INLINE u64 parent_of(u64 number) const {
    return __atomic_load_n(&parents_[number], __ATOMIC_RELAXED);
  }

  Buffer<u64> parents_;
};

}  // namespace kd
