#include "base/map.hpp"

#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/exclusive.hpp"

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
  // Private writable pages would count against a limit on the data segment.
  const int protection = range->writable ? PROT_READ | PROT_WRITE : PROT_READ;
  const int sharing = range->writable ? MAP_SHARED : MAP_PRIVATE;
  return mmap(range->first, range->size, protection,
              sharing | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

void pass_on(const struct sigaction& earlier, siginfo_t* info, void* context, bool is_fault) {
  if (earlier.sa_handler == SIG_IGN && !is_fault) return;
  const bool fatal = earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN;
  if (fatal || earlier.sa_flags & SA_RESETHAND) signal(SIGBUS, SIG_DFL);
  if (fatal) {
    raise(SIGBUS);
  } else if (earlier.sa_flags & SA_SIGINFO) {
    earlier.sa_sigaction(SIGBUS, info, context);
  } else {
    earlier.sa_handler(SIGBUS);
  }
}

// A handler that came after ours, as faulthandler's may, passes signals back to ours. So each one
// that we displace gets a handler of its own, and the chain cannot loop.
constexpr int kMostDisplaced = 8;
struct sigaction displaced[kMostDisplaced];
int displaced_count = 0;

template <int Slot>
void on_bus_error(int, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  // Otherwise it was sent, and has no address. macOS on Arm gives every SIGBUS a fault's code.
  const bool is_fault = info->si_code > 0;
  if (!is_fault || !replace_with_zeros(info->si_addr)) {
    pass_on(displaced[Slot], info, context, is_fault);
  }
  errno = saved_errno;
}

constexpr void (*kHandlers[kMostDisplaced])(int, siginfo_t*, void*) = {
    on_bus_error<0>, on_bus_error<1>, on_bus_error<2>, on_bus_error<3>,
    on_bus_error<4>, on_bus_error<5>, on_bus_error<6>, on_bus_error<7>};

}  // namespace

void guard_maps() {
  // A fault in a thread that blocks the signal, as some servers' do, would end the process.
  sigset_t bus_error;
  sigemptyset(&bus_error), sigaddset(&bus_error, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &bus_error, nullptr);
  struct sigaction current;
  const auto is_ours = [&] {
    sigaction(SIGBUS, nullptr, &current);
    return std::count(kHandlers, kHandlers + kMostDisplaced, current.sa_sigaction);
  };
  if (is_ours()) return;  // as nearly every query finds, with no lock
  const Exclusive exclusive;
  if (is_ours()) return;  // through another thread
  int slot = 0;
  while (slot < displaced_count && displaced[slot].sa_handler != current.sa_handler) ++slot;
  if (slot == kMostDisplaced) return;
  if (slot == displaced_count) displaced[displaced_count++] = current;
  struct sigaction ours = {};
  ours.sa_sigaction = kHandlers[slot];
  // As faulthandler's, which raises the signal again from inside itself.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  sigemptyset(&ours.sa_mask);
  sigaction(SIGBUS, &ours, nullptr);
}

Map::Map(int descriptor, size_t size, bool writable) : size_(size), writable_(writable) {
  guard_maps();
  const Exclusive exclusive;
  if (!unused_ranges) {
    unused_ranges = new GuardedRange;
    unused_ranges->next = all_ranges;
    all_ranges = unused_ranges;
  }
  void* pages =
      mmap(nullptr, size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, descriptor, 0);
  if (pages == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  data_ = static_cast<u8*>(pages);
  range_ = unused_ranges;
  unused_ranges = range_->next_unused;
  range_->cover(data_, size, writable);
  if (is_advised()) set_readahead(false);
}

void Map::set_readahead(bool on) const { madvise(data_, size_, on ? MADV_NORMAL : MADV_RANDOM); }

Map::~Map() {
  range_->cover(nullptr, 0, false);
  munmap(data_, size_);
  const Exclusive exclusive;
  range_->next_unused = unused_ranges;
  unused_ranges = range_;
}

bool Map::faulted() const { return range_->faulted; }

}  // namespace kd
