#include "base/job.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <vector>

namespace kd {
namespace {

// Checking takes the interpreter's lock, which may mean waiting for other threads.
constexpr std::chrono::duration<double> kCheckInterval{0.1};

struct Abandoned {};

// A thread's first exception allocates its state, and the process aborts if that fails.
void prepare_to_throw() {
  [[maybe_unused]] volatile const int pending = std::uncaught_exceptions();
}

}  // namespace

std::size_t affordable_helpers(std::size_t wanted) {
  const struct {
    int resource, protection;
    std::size_t bytes_each;
  } needs[] = {{RLIMIT_AS, PROT_NONE, 256 << 20}, {RLIMIT_DATA, PROT_READ | PROT_WRITE, 32 << 20}};
  for (const auto& need : needs) {
    rlimit limit;
    if (getrlimit(need.resource, &limit) || limit.rlim_cur == RLIM_INFINITY) continue;
    for (; wanted; wanted /= 2) {
      void* trial = mmap(nullptr, wanted * need.bytes_each, need.protection,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (trial == MAP_FAILED) continue;
      munmap(trial, wanted * need.bytes_each);
      break;
    }
  }
  return wanted;
}

Job::Job(int workers, std::function<void(std::size_t)> check_in)
    : workers_(workers), check_in_(std::move(check_in)) {
  prepare_to_throw();
}

void Job::poll() {
  if (failed_.load(std::memory_order_relaxed)) throw Abandoned{};
  if (std::this_thread::get_id() != caller_) return;
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  if (now.count() < next_check_seconds_) return;
  if (next_check_seconds_ != 0) check_in_(done_.load(std::memory_order_relaxed));
  next_check_seconds_ = (now + kCheckInterval).count();
}

void Job::run(std::size_t task_count, const std::function<void(Tasks&)>& work) {
  Tasks tasks(task_count);
  const std::size_t thread_count = std::min<std::size_t>(workers_, task_count);
  if (thread_count <= 1) return work(tasks);
  const std::size_t helper_count = affordable_helpers(thread_count - 1);

  std::exception_ptr failure;
  const auto guarded = [&](auto step) {
    try {
      step();
    } catch (...) {
      if (!failed_.exchange(true)) failure = std::current_exception();
    }
  };
  std::mutex mutex;
  std::condition_variable progress;
  std::size_t finished = 0;
  std::vector<std::thread> helpers;
  helpers.reserve(helper_count);
  try {
    while (helpers.size() < helper_count) {
      helpers.emplace_back([&] {
        prepare_to_throw();
        guarded([&] { work(tasks); });
        const std::lock_guard lock(mutex);
        ++finished;
        progress.notify_one();
      });
    }
  } catch (const std::exception&) {
    // The system has no more threads or memory to give: those that started share the tasks.
  }
  guarded([&] { work(tasks); });
  const auto wait = [&] {
    std::unique_lock lock(mutex);
    return progress.wait_for(lock, kCheckInterval, [&] { return finished == helpers.size(); });
  };
  while (!wait()) guarded([&] { poll(); });
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

void Job::for_each(std::size_t task_count, const std::function<void(std::size_t)>& work) {
  run(task_count, [&](Tasks& tasks) {
    for (std::size_t task; tasks.take(task);) {
      if (task) poll();
      work(task);
    }
  });
}

void Job::for_each_slice(std::size_t count, std::size_t slice,
                         const std::function<void(std::size_t, std::size_t)>& work) {
  for_each((count + slice - 1) / slice,
           [&](std::size_t task) { work(task * slice, std::min(count, (task + 1) * slice)); });
}

}  // namespace kd
