// Every call that the kernels make to the operating system. Those that can fail throw
// std::system_error, unless they say otherwise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/callback.hpp"

namespace kd::os {

void* map_file(int descriptor, std::size_t bytes, bool writable);
void* map_zeros(std::size_t bytes);  // null if there is no room
void unmap(void* first, std::size_t bytes);

// Returns whether it worked. A signal's handler may call it.
bool replace_with_zeros(void* first, std::size_t bytes, bool writable);

enum class Advice { kReadAhead, kNoReadAhead, kWillNeed, kDontNeed, kHugePages };

// Returns 0, or the number of the error.
int advise(const void* first, std::size_t bytes, Advice advice);

void write_back(void* first, std::size_t bytes);

struct FileStatus {
  std::uint64_t device, inode, size;
  std::int64_t written;  // when it was last written or touched
  std::int64_t changed;  // which no tool can set back
};

FileStatus status_of(int descriptor);
std::optional<FileStatus> status_of(const char* path);

// A thread takes 8 MB of stack, and from malloc 64 MB of addresses. Under a limit on either, only
// as many start as leave most of the room to the work.
std::size_t affordable_helpers(std::size_t wanted);

// Puts our handler of SIGBUS first, if another has been installed since, and unblocks the signal
// in this thread. The other handler gets each signal but the faults that mend(address) accepts.
void catch_bus_errors(bool (*mend)(const void* address));

// If this thread is cancelled during the step, it sleeps for ever and does not unwind.
void park_if_cancelled(Callback<void()> step);

}  // namespace kd::os
