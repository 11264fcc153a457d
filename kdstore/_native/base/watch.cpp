#include "base/watch.hpp"

#include "base/exclusive.hpp"

namespace kd {
namespace {

// Too short for a file to be replaced and restored, and long enough to cost a busy reader nothing.
constexpr std::chrono::milliseconds kStatusInterval{1};

// A process that reads many files at once shares out one status in so long, beyond a burst. Each
// file still gets its turn within the last of these.
constexpr std::chrono::microseconds kSharedInterval{100};
constexpr int kBurst = 16;
constexpr std::chrono::milliseconds kLongestDelay{100};

// A write is recorded as it starts, and one call may go on for about this long.
constexpr std::chrono::seconds kLongestWrite{2};

// The end of the checksum table, which a truncation takes away or turns to zeros.
constexpr size_t kSuffixBytes = 8;

std::atomic<Watch::Moment> last_moment{0};

}  // namespace

Watch::Moment Watch::now() { return last_moment; }

Watch::Watch(const Map& map, int descriptor, std::string path, std::string name,
             bool is_being_filled)
    : map_(map),
      path_(std::move(path)),
      name_(std::move(name)),
      is_being_filled_(is_being_filled),
      known_(os::status_of(descriptor)) {}

const std::string& Watch::start(size_t bytes) {
  const Exclusive exclusive;
  if (prefix_.empty()) {
    const char* first = reinterpret_cast<const char*>(map_.data());
    prefix_.assign(first, std::min(bytes, map_.size()));
    const size_t last_bytes = is_being_filled_ ? 0 : std::min(kSuffixBytes, map_.size());
    suffix_.assign(first + map_.size() - last_bytes, last_bytes);
  }
  if (has_failed() || map_.faulted()) fail();
  return prefix_;
}

void Watch::look(const Blocks& blocks) {
  const Exclusive exclusive;
  if (has_failed() || !ends_match()) fail();
  if (is_being_filled_) return;
  const Clock::time_point now = Clock::now();
  static Clock::time_point next_turn;
  if (now < next_status_ || (now < next_turn && now < next_status_ + kLongestDelay)) return;
  if (now >= next_turn)
    next_turn = std::max(next_turn, now - kBurst * kSharedInterval) + kSharedInterval;
  next_status_ = now + kStatusInterval;
  const auto status = find_at_path();
  if (!status) return;
  if (status->size != map_.size()) fail();
  // What was read since the last look is in doubt too, so while wary a call may run twice.
  const bool is_written = status->written != known_.written;
  if (is_written || status->changed != known_.changed || wary_until_)
    blocks.forget(), doubted_ = ++last_moment;
  if (wary_until_ && now > *wary_until_) wary_until_.reset();
  if (is_written) wary_until_ = now + kLongestWrite, written_ = last_moment.load();
  known_ = *status;
}

void Watch::fail_if_written() {
  const Exclusive exclusive;
  if (is_being_filled_) return;
  const auto status = find_at_path();
  if (status && (status->written != known_.written || status->size != map_.size())) fail();
}

bool Watch::is_spoiled() const {
  const Exclusive exclusive;
  return has_failed() || (!prefix_.empty() && !ends_match());
}

void Watch::fail() {
  if (state_ == kIntact) {
    const auto status = find_at_path();
    const bool untouched =
        status && status->changed == known_.changed && status->size == map_.size();
    state_ = map_.faulted() && untouched ? kUnreadable : kReplaced;
  }
  if (state_ == kUnreadable) throw Unreadable{path_};
  if (is_being_filled_)
    throw Replaced("the cached copy of " + name_ + " is spoiled; open it again");
  throw Replaced(name_ +
                 " was overwritten in place after it was opened; open it again. To update an index "
                 "under live readers, rename the new file over it");
}

bool Watch::ends_match() const {
  const u8* suffix = map_.data() + map_.size() - suffix_.size();
  return !std::memcmp(map_.data(), prefix_.data(), prefix_.size()) &&
         !std::memcmp(suffix, suffix_.data(), suffix_.size()) && !map_.faulted();
}

std::optional<os::FileStatus> Watch::find_at_path() const {
  const auto status = os::status_of(path_.c_str());
  const bool is_ours = status && status->device == known_.device && status->inode == known_.inode;
  return is_ours ? status : std::nullopt;
}

}  // namespace kd
