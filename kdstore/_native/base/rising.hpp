// Looking numbers up among rising integers of a file, where they lie.
#pragma once

#include "base/integers.hpp"

namespace kd {

// `keys` rise, and no two are equal; or given an `order` of their places, they do in that order.
// For each wanted number, finds the greatest key that is not above it, and the key's place; or -1
// for both. Keys that do not rise give wrong answers, and nothing worse.
void find_floors(const Integers& keys, const Integers* order, const i64* wanted, size_t count,
                 i64* found_keys, i64* places, Job& job);

}  // namespace kd
