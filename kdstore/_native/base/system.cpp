#include "base/system.hpp"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/exclusive.hpp"

namespace kd::os {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE, kZeros = MAP_ANONYMOUS | MAP_NORESERVE;

[[noreturn]] void fail() { throw std::system_error(errno, std::generic_category()); }

FileStatus from_stat(const struct stat& status) {
#if defined(__APPLE__)
  const timespec &written = status.st_mtimespec, &changed = status.st_ctimespec;
#else
  const timespec &written = status.st_mtim, &changed = status.st_ctim;
#endif
  const auto nanoseconds = [](const timespec& time) -> std::int64_t {
    return std::uint64_t(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
  };
  return {std::uint64_t(status.st_dev), status.st_ino, std::uint64_t(status.st_size),
          nanoseconds(written), nanoseconds(changed)};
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
std::atomic<bool (*)(const void*)> mend_fault;

template <int Slot>
void on_bus_error(int, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  // Otherwise it was sent, and has no address. macOS on Arm gives every SIGBUS a fault's code.
  const bool is_fault = info->si_code > 0;
  if (!is_fault || !mend_fault.load()(info->si_addr)) {
    pass_on(displaced[Slot], info, context, is_fault);
  }
  errno = saved_errno;
}

constexpr void (*kHandlers[kMostDisplaced])(int, siginfo_t*, void*) = {
    on_bus_error<0>, on_bus_error<1>, on_bus_error<2>, on_bus_error<3>,
    on_bus_error<4>, on_bus_error<5>, on_bus_error<6>, on_bus_error<7>};

}  // namespace

void* map_file(int descriptor, std::size_t bytes, bool writable) {
  void* first = mmap(nullptr, bytes, writable ? kReadWrite : PROT_READ, MAP_SHARED, descriptor, 0);
  if (first == MAP_FAILED) fail();
  return first;
}

void* map_zeros(std::size_t bytes) {
  void* first = mmap(nullptr, bytes, kReadWrite, MAP_PRIVATE | kZeros, -1, 0);
  return first == MAP_FAILED ? nullptr : first;
}

void unmap(void* first, std::size_t bytes) { munmap(first, bytes); }

bool replace_with_zeros(void* first, std::size_t bytes, bool writable) {
  // Private writable pages would count against a limit on the data segment.
  const int flags = (writable ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED | kZeros;
  return mmap(first, bytes, writable ? kReadWrite : PROT_READ, flags, -1, 0) != MAP_FAILED;
}

int advise(const void* first, std::size_t bytes, Advice advice) {
#if defined(MADV_HUGEPAGE)
  constexpr int kHugePages = MADV_HUGEPAGE;
#else
  constexpr int kHugePages = -1;  // which is refused as invalid
#endif
  constexpr int kCodes[] = {MADV_NORMAL, MADV_RANDOM, MADV_WILLNEED, MADV_DONTNEED, kHugePages};
  static const std::size_t page_bytes = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<std::uintptr_t>(first), before = address % page_bytes;
  return madvise(reinterpret_cast<void*>(address - before), bytes + before, kCodes[int(advice)])
             ? errno
             : 0;
}

void write_back(void* first, std::size_t bytes) {
  if (msync(first, bytes, MS_SYNC)) fail();
}

FileStatus status_of(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status)) fail();
  return from_stat(status);
}

std::optional<FileStatus> status_of(const char* path) {
  struct stat status;
  return stat(path, &status) ? std::nullopt : std::optional(from_stat(status));
}

std::size_t affordable_helpers(std::size_t wanted) {
  const struct {
    int resource, protection;
    std::size_t bytes_each;
  } needs[] = {{RLIMIT_AS, PROT_NONE, 256 << 20}, {RLIMIT_DATA, kReadWrite, 32 << 20}};
  for (const auto& need : needs) {
    rlimit limit;
    if (getrlimit(need.resource, &limit) || limit.rlim_cur == RLIM_INFINITY) continue;
    for (; wanted; wanted /= 2) {
      void* trial =
          mmap(nullptr, wanted * need.bytes_each, need.protection, MAP_PRIVATE | kZeros, -1, 0);
      if (trial == MAP_FAILED) continue;
      munmap(trial, wanted * need.bytes_each);
      break;
    }
  }
  return wanted;
}

void catch_bus_errors(bool (*mend)(const void*)) {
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
  mend_fault = mend;
  struct sigaction ours = {};
  ours.sa_sigaction = kHandlers[slot];
  // As faulthandler's, which raises the signal again from inside itself.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  sigemptyset(&ours.sa_mask);
  sigaction(SIGBUS, &ours, nullptr);
}

void park_if_cancelled(Callback<void()> step) {
  void (*park)(void*) = [](void*) {
    while (true) pause();
  };
  pthread_cleanup_push(park, nullptr);
  step();
  pthread_cleanup_pop(0);
}

}  // namespace kd::os
