// Files are read only within a Reading, which looks at them afterwards.
#pragma once

#include "base/body.hpp"
#include "base/fetch_list.hpp"
#include "bind/interpreter.hpp"

namespace kd {

class Reading {
 public:
  // Calls attempt(reading) until what it read is known to be what had been opened. Without
  // `of_files`, it must read only memory.
  static void steadily(bool of_files, Callback<void(Reading&)> attempt);

  // The same for one thread's work on one body, with a plan for `prefetch`.
  static void of(
      const Body& body, Callback<void(Job&)> work,
      Callback<void(FetchList&)> plan = [](FetchList&) {});

  // Once the call has missed blocks of a copy, fetches all that plan(list) lists. Work that finds
  // everything present so pays nothing for planning.
  void prefetch(Callback<void(FetchList&)> plan) const {
    if (misses) FetchList::fetch_all(plan);
  }

  // Now and then, report(work done so far) runs with the interpreter's lock.
  void run(int workers, Callback<void(Job&)> work, Callback<void(size_t)> report = [](size_t) {});

  // Ends the attempt if a file has changed, or may have.
  void require_steady();

  Footprint footprint;
  const unsigned misses;  // attempts that have ended for absent blocks

  // Such work keeps the interpreter's lock: getting it back from a busy thread takes milliseconds.
  bool is_brief = false;

 private:
  Reading(unsigned misses, bool last_try) : misses(misses), last_try_(last_try) {}

  static void until_steady(unsigned misses, Callback<void(Reading&)> attempt);

  bool is_in_doubt();
  void check_written_files();

  const bool last_try_;
  const Watch::Moment start_ = Watch::now();
};

}  // namespace kd
