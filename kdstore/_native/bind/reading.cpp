#include "bind/reading.hpp"

namespace kd {
namespace {

struct Disturbed {};

}  // namespace

void Reading::steadily(bool of_files, Callback<void(Reading&)> attempt) {
  if (of_files) guard_maps();
  for (unsigned misses = 0;; ++misses) {
    try {
      return until_steady(misses, attempt);
    } catch (const Absent& absent) {
      // After the first, the attempt may fetch this block together with all else that it needs.
      FetchList list;
      if (misses) list.add(absent, misses), list.fetch();
    }
  }
}

// A file in doubt may have been written or only touched. The work starts again once, with every
// block unchecked. If it is written then too, as by touches without end, it must prove intact
// whole.
void Reading::until_steady(unsigned misses, Callback<void(Reading&)> attempt) {
  for (const bool last_try : {false, true}) {
    Reading reading(misses, last_try);
    try {
      attempt(reading);
      reading.require_steady();
      if (last_try) reading.check_written_files();
      return;
    } catch (const Disturbed&) {
    } catch (const Absent&) {
      reading.is_in_doubt();  // which throws if the copy's map has turned to zeros
      throw;
    } catch (const Damage&) {
      if (!reading.is_in_doubt() || last_try) throw;
    }
  }
}

void Reading::of(const Body& body, Callback<void(Job&)> work, Callback<void(FetchList&)> plan) {
  steadily(body.watch, [&](Reading& reading) {
    reading.footprint.add(body);
    reading.prefetch(plan);
    reading.run(1, work);
  });
}

void Reading::run(int workers, Callback<void(Job&)> work, Callback<void(size_t)> report) {
  if (is_brief) {
    const auto check_in = [](size_t) {
      if (PyErr_CheckSignals()) throw nb::python_error();
    };
    Job job(1, check_in);
    return work(job);
  }
  // Zeros in place of a tree cannot be pruned, so a long search must not wait for its end.
  run_job(workers, work, [&](size_t done) { require_steady(), report(done); });
}

void Reading::require_steady() {
  if (is_in_doubt() && !last_try_) throw Disturbed{};
}

bool Reading::is_in_doubt() {
  bool in_doubt = false;
  footprint.for_each([&](const Body& body) {
    body.watch->look(body);
    in_doubt |= body.watch->doubted_since(start_);
  });
  return in_doubt;
}

void Reading::check_written_files() {
  footprint.for_each([&](const Body& body) {
    if (!body.watch->written_since(start_)) return;
    run_job(1, [&](Job& job) {
      job.for_each_slice(body.size(), 1 << 24, [&](size_t begin, size_t end) {
        body.check(body.data() + begin, end - begin);
      });
    });
    body.watch->look(body);
  });
}

}  // namespace kd
