#include "base/job.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "base/system.hpp"

namespace kd {
namespace {

// Checking takes the interpreter's lock, which may mean waiting for other threads.
constexpr std::chrono::duration<double> kCheckInterval{0.1};

// A few times what it takes to start and join a thread.
constexpr double kSecondsWorthSharing = 200e-6;

struct Abandoned {};

thread_local const Job* helped_job = nullptr;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A thread's first exception allocates its state, and the process aborts if that fails.
void prepare_to_throw() {
  [[maybe_unused]] volatile const int pending = std::uncaught_exceptions();
}

}  // namespace

class Job::Team {
 public:
  Team(Job& job, std::size_t task_count, Callback<void(Tasks&)> work)
      : job_(job), tasks_(task_count), work_(work) {}

  bool is_worth_starting(double now) const {
    const double taken = tasks_.taken(), spent = now - formed_;
    // The first few queries find the caches cold, and say little of the rest.
    return spent > kSecondsWorthSharing / 10 &&
           spent * (tasks_.count() - taken) > kSecondsWorthSharing * taken;
  }

  void start_helpers() {
    const std::size_t wanted = std::min<std::size_t>(job_.workers_, tasks_.count()) - 1;
    try {
      for (std::size_t count = os::affordable_helpers(wanted); count; --count) {
        helpers_.emplace_back([this] {
          prepare_to_throw(), helped_job = &job_;
          std::exception_ptr helpers_failure;
          guarded(helpers_failure, [&] { work_(tasks_); });
          const std::lock_guard lock(mutex_);
          if (!failure_) failure_ = helpers_failure;
          ++finished_;
          progress_.notify_one();
        });
      }
    } catch (const std::exception&) {
      // The system has no more threads or memory to give: those that started share the tasks.
    }
  }

  void work_and_join() {
    std::exception_ptr own_failure;
    guarded(own_failure, [&] { work_(tasks_); });
    job_.waiting_team_ = nullptr;
    const auto wait = [&] {
      std::unique_lock lock(mutex_);
      return progress_.wait_for(lock, kCheckInterval, [&] { return finished_ == helpers_.size(); });
    };
    while (!wait()) guarded(own_failure, [&] { job_.poll(); });
    for (std::thread& helper : helpers_) helper.join();
    // The caller's own comes first, as it may be Ctrl-C, and a helper's only a reason to retry.
    if (own_failure || failure_) std::rethrow_exception(own_failure ? own_failure : failure_);
  }

 private:
  void guarded(std::exception_ptr& failure, Callback<void()> step) {
    try {
      step();
    } catch (const Abandoned&) {
    } catch (...) {
      job_.failed_ = true, failure = std::current_exception();
    }
  }

  Job& job_;
  Tasks tasks_;
  const Callback<void(Tasks&)> work_;
  const double formed_ = seconds_now();
  std::vector<std::thread> helpers_;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable progress_;
  std::size_t finished_ = 0;
};

Job::Job(int workers, Callback<void(std::size_t)> check_in)
    : workers_(workers), check_in_(check_in) {
  prepare_to_throw();
}

bool Job::is_abandoned() { return helped_job && helped_job->failed_; }

void Job::poll() {
  if (failed_.load(std::memory_order_relaxed)) throw Abandoned{};
  if (std::this_thread::get_id() != caller_) return;
  const double now = seconds_now();
  if (waiting_team_ && waiting_team_->is_worth_starting(now)) {
    std::exchange(waiting_team_, nullptr)->start_helpers();
  }
  if (now < next_check_seconds_) return;
  if (next_check_seconds_ != 0) check_in_(done_.load(std::memory_order_relaxed));
  next_check_seconds_ = now + kCheckInterval.count();
}

void Job::run(std::size_t task_count, Callback<void(Tasks&)> work) {
  if (workers_ == 1 || task_count <= 1) {
    Tasks tasks(task_count);
    return work(tasks);
  }
  Team team(*this, task_count, work);
  team.start_helpers();
  team.work_and_join();
}

void Job::run_alone_at_first(std::size_t task_count, Callback<void(Tasks&)> work) {
  if (workers_ == 1 || task_count <= 1) return run(task_count, work);
  Team team(*this, task_count, work);
  waiting_team_ = &team;
  team.work_and_join();
}

void Job::for_each(std::size_t task_count, Callback<void(std::size_t)> work) {
  run(task_count, [&](Tasks& tasks) {
    for (std::size_t task; tasks.take(task);) {
      if (task) poll();
      work(task);
    }
  });
}

void Job::for_each_slice(std::size_t count, std::size_t slice,
                         Callback<void(std::size_t, std::size_t)> work) {
  if (count && count <= slice) return work(0, count);
  for_each((count + slice - 1) / slice,
           [&](std::size_t task) { work(task * slice, std::min(count, (task + 1) * slice)); });
}

}  // namespace kd
