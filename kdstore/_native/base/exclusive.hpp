// Guards what the interpreter's lock would, in a Python that has none.
//
// The holder is attached to the interpreter and runs no Python. So it is soon done, and a fork,
// which first stops all such threads, never finds it held.
#pragma once

#include <mutex>

namespace kd {

#if defined(NB_FREE_THREADED)
class Exclusive {
  static inline std::mutex mutex_;
  const std::lock_guard<std::mutex> lock_{mutex_};
};
#else
struct [[maybe_unused]] Exclusive {};
#endif

}  // namespace kd
