// One call's threads. They start and end within the call, so a fork finds none running.
#pragma once

#include <atomic>
#include <cstddef>
#include <thread>

#include "base/callback.hpp"

namespace kd {

// Hands out the numbers below a count, each once, to any thread.
class Tasks {
 public:
  explicit Tasks(std::size_t count) : count_(count) {}
  bool take(std::size_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }
  std::size_t count() const { return count_; }
  std::size_t taken() const { return next_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::size_t> next_{0};
  std::size_t count_;
};

class Job {
 public:
  // `check_in` gets the work done so far, now and then, on the calling thread. It may throw to
  // end the job.
  Job(int workers, Callback<void(std::size_t)> check_in);

  void advance(std::size_t work) { done_.fetch_add(work, std::memory_order_relaxed); }

  int workers() const { return workers_; }

  // Long loops call this; it throws once the job is interrupted or another thread has failed.
  void poll();

  // Whether this thread is a helper of a job that has failed. It is for one that waits in Python.
  static bool is_abandoned();

  // Runs `work` on each thread, and rethrows a failure after all have ended.
  void run(std::size_t task_count, Callback<void(Tasks&)> work);

  // The same, for tasks of unknown cost. The other threads start from a poll, and only if the pace
  // so far shows that they will repay it.
  void run_alone_at_first(std::size_t task_count, Callback<void(Tasks&)> work);

  void for_each(std::size_t task_count, Callback<void(std::size_t)> work);

  // Calls work(begin, end) on consecutive slices of [0, count).
  void for_each_slice(std::size_t count, std::size_t slice,
                      Callback<void(std::size_t, std::size_t)> work);

 private:
  class Team;

  int workers_;
  Callback<void(std::size_t)> check_in_;
  std::atomic<std::size_t> done_{0};
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> failed_{false};
  double next_check_seconds_ = 0;
  Team* waiting_team_ = nullptr;
};

// Polls a job after every so much work, cheaply enough for an inner loop.
class Pacer {
 public:
  explicit Pacer(Job& job) : job_(job) {}

  // `work` is in units that take at most about 50 microseconds.
  void step(std::size_t work = 1) {
    if (__builtin_expect((work_ += work) >= 2048, 0)) work_ = 0, job_.poll();
  }

 private:
  Job& job_;
  std::size_t work_ = 0;
};

}  // namespace kd
