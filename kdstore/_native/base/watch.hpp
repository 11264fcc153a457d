// Notices that a mapped file is no longer what was opened, with no descriptor for it.
//
// A copy changes the file's prefix first, and a truncation its last bytes, so every look compares
// both. That leaves a file that was changed and changed back, or changed only in the middle. For
// those, a look asks for the path's status if none has for a millisecond.
//
// The caller holds the interpreter's lock.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/blocks.hpp"
#include "base/map.hpp"

namespace kd {

struct Replaced : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The file is as it was, but the system could not read a page of it.
struct Unreadable {
  std::string path;
};

class Watch {
 public:
  // `prefix` and `suffix` are the bytes that the file starts and ends with.
  Watch(const Map& map, int descriptor, std::string path, std::string name, std::string prefix,
        std::string suffix);

  // Throws, from then on, once the file has changed for certain. If it only may have, `blocks`
  // forgets what it has checked; and if that is by a write or a touch, the stamp changes.
  void look(const Blocks& blocks);
  i64 stamp() const { return stamp_; }

 private:
  using Clock = std::chrono::steady_clock;

  [[noreturn]] void fail();
  bool ends_match() const;
  bool find_at_path(struct stat& status) const;

  const Map& map_;
  const std::string path_, name_, prefix_, suffix_;
  dev_t device_;
  ino_t inode_;
  i64 stamp_;           // when it was last written or touched
  i64 status_changed_;  // which no tool can set back
  Clock::time_point next_status_;
  std::optional<Clock::time_point> wary_until_;  // while a write may still be under way
  enum { kIntact, kReplaced, kUnreadable } state_ = kIntact;
};

}  // namespace kd
