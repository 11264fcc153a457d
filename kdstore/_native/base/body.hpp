// A file's body, and the bodies that one call has read.
#pragma once

#include <mutex>
#include <vector>

#include "base/blocks.hpp"
#include "base/watch.hpp"

namespace kd {

class Body : public Blocks {
 public:
  Body(const u8* bytes, size_t size, const u32* checksums, u32 key, std::string name,
       size_t file_offset, Watch* watch, const Origin* origin = nullptr)
      : Blocks(bytes, size, checksums, key, std::move(name), file_offset, origin), watch(watch) {
    scattered = watch && watch->map().is_advised();
  }

  // Readahead is on while anyone is between these two.
  void begin_bulk() const { count_bulk_readers(+1); }
  void end_bulk() const { count_bulk_readers(-1); }

  Watch* const watch;  // null in memory

 private:
  void count_bulk_readers(int change) const;

  mutable std::atomic<int> bulk_readers_{0};
};

// Any thread may add to it.
class Footprint {
 public:
  Footprint() = default;
  Footprint(const Footprint&) = delete;
  ~Footprint() {
    for (const Body* body : in_bulk_) body->end_bulk();
  }

  void add(const Body& body);

  // Turns readahead on until the call ends.
  void read_in_bulk(const Body& body);

  // Those that are in files.
  void for_each(Callback<void(const Body&)> visit);

 private:
  std::mutex mutex_;
  std::atomic<const Body*> first_{nullptr};  // most calls have no other, and so take no lock
  std::atomic<size_t> other_count_{0};
  std::vector<const Body*> others_, in_bulk_;
};

}  // namespace kd
