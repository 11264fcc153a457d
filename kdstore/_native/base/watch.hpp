// Notices that a mapped file is no longer what was opened, with no descriptor for it.
//
// A copy changes the file's prefix first, and a truncation its last bytes, so every look compares
// both. That leaves a file that was changed and changed back, or changed only in the middle. For
// those, a look asks for the path's status if none has for a millisecond; or, in a process that is
// busy with many files, for a tenth of a second.
//
// The caller is attached to the interpreter.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/blocks.hpp"
#include "base/map.hpp"
#include "base/system.hpp"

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
  // Numbers the looks that found a file touched, in any watch.
  using Moment = u64;
  static Moment now();

  // A file that is being filled is written all the time, so only its prefix is watched.
  Watch(const Map& map, int descriptor, std::string path, std::string name, bool is_being_filled);

  // Takes the first `bytes` of the file and its last few for what they should stay, and returns
  // the former. It comes before any look.
  const std::string& start(size_t bytes);

  // Throws, from then on, once the file has changed for certain. If it only may have, `blocks`
  // forgets what it has checked.
  void look(const Blocks& blocks);

  // For a file whose head has proved wrong: throws as a look would, if that came of a write.
  void fail_if_written();

  // Whether a look would throw at once. It reads nothing of a file that has not been started on.
  bool is_spoiled() const;

  bool doubted_since(Moment moment) const { return doubted_ > moment; }
  bool written_since(Moment moment) const { return written_ > moment; }  // or only touched

  const Map& map() const { return map_; }

 private:
  using Clock = std::chrono::steady_clock;

  [[noreturn]] void fail();
  bool has_failed() const { return state_ != kIntact; }
  bool ends_match() const;
  std::optional<os::FileStatus> find_at_path() const;

  const Map& map_;
  const std::string path_, name_;
  const bool is_being_filled_;
  std::string prefix_, suffix_;
  os::FileStatus known_;
  std::atomic<Moment> doubted_{0}, written_{0};
  Clock::time_point next_status_;
  std::optional<Clock::time_point> wary_until_;  // while a write may still be under way
  enum { kIntact, kReplaced, kUnreadable } state_ = kIntact;
};

}  // namespace kd
