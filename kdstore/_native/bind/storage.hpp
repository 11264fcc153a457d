// A file's body, which is read only between two looks at the file.
#pragma once

#include "base/watch.hpp"
#include "bind/interpreter.hpp"

namespace kd {

// Holds the arrays, and through them the map, for as long as any call may read them.
struct Body {
  Body(Span<const u8> bytes, Span<const u32> checksums, u32 key, std::string name,
       size_t file_offset, Watch* watch)
      : bytes(bytes),
        checksums(checksums),
        blocks(bytes.data(), bytes.size(),
               sized(checksums, (bytes.size() + kBlockBytes - 1) / kBlockBytes), key,
               std::move(name), file_offset),
        watch(watch) {}

  // Throws if the file has changed for certain. Returns whether it has kept this stamp.
  bool still(i64 earlier_stamp) const {
    if (watch) watch->look(blocks);
    return stamp() == earlier_stamp;
  }
  i64 stamp() const { return watch ? watch->stamp() : 0; }

  Span<const u8> bytes;
  Span<const u32> checksums;
  Blocks blocks;
  Watch* watch;  // null in memory
};

// Runs work(job), and returns only if what it read of these bodies, which may be one, was what had
// been opened.
void read_job(const Body& first, const Body& second, int workers,
              const std::function<void(Job&)>& work);

template <class Work>
void read_job(const Body& body, int workers, const Work& work) {
  body.watch ? read_job(body, body, workers, std::cref(work)) : run_job(workers, std::cref(work));
}

}  // namespace kd
