// A map of a file that outlives the file's bytes.
//
// Touching a page that was truncated away, cannot be read or finds no room on the disk raises
// SIGBUS. Our handler then puts zeros in place of the whole map and marks it as faulted, so the
// work runs on to a point where it can fail cleanly.
//
// The caller is attached to the interpreter, which keeps a fork from cutting in.
#pragma once

#include "base/basics.hpp"

namespace kd {

// Puts our handler first, if another has been installed since. That one gets every other SIGBUS.
// It also unblocks the signal in this thread, whose helpers inherit that.
void guard_maps();

struct GuardedRange;

class Map {
 public:
  // Keeps no descriptor. Throws std::system_error.
  Map(int descriptor, size_t size, bool writable);
  Map(const Map&) = delete;
  ~Map();

  u8* data() const { return data_; }
  size_t size() const { return size_; }
  bool writable() const { return writable_; }
  bool faulted() const;

  // A large map for reading starts with readahead off, which suits a few queries.
  bool is_advised() const { return !writable_ && size_ > kSmallFileBytes; }
  void set_readahead(bool on) const;

 private:
  // Up to this size, readahead fetches little more than scattered reads would.
  static constexpr size_t kSmallFileBytes = 1 << 20;

  u8* data_;
  size_t size_;
  bool writable_;
  GuardedRange* range_;
};

}  // namespace kd
