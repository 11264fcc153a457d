#include "base/rising.hpp"

namespace kd {

u64 Integers::operator[](size_t i) const {
  const u8* item = first + i * width;
  if (blocks) blocks->check(item, width);
  return width == 8 ? read_once(reinterpret_cast<const u64*>(item))
                    : read_once(reinterpret_cast<const u32*>(item));
}

namespace {

struct Probe {
  u64 rank, place, key;
};

// Row numbers are mostly spread evenly, so that a few guesses from the values find one. Where they
// are not, halving takes over.
template <class At>
Probe floor_between(Probe low, Probe high, u64 wanted, At at) {
  constexpr int kMostGuesses = 8;
  for (int step = 0; low.key < wanted && high.rank - low.rank > 1; ++step) {
    const double share =
        step < kMostGuesses ? double(wanted - low.key) / (high.key - low.key) : 0.5;
    const u64 gap = high.rank - low.rank;
    const Probe middle = at(low.rank + std::clamp<u64>(share * gap + 0.5, 1, gap - 1));
    (middle.key <= wanted ? low : high) = middle;
  }
  return low;
}

}  // namespace

void find_floors(const Integers& keys, const Integers* order, const i64* wanted, size_t count,
                 i64* found_keys, i64* places, Job& job) {
  std::fill_n(found_keys, count, -1), std::fill_n(places, count, -1);
  if (!keys.count) return;
  const auto at = [&](u64 rank) {
    const u64 place = order ? std::min<u64>((*order)[rank], keys.count - 1) : rank;
    return Probe{rank, place, keys[place]};
  };
  const Probe first = at(0), last = at(keys.count - 1);
  Probe found = first;
  Pacer pacer(job);
  for (size_t i = 0; i < count; ++i) {
    pacer.step(8);
    const u64 number = wanted[i];
    if (wanted[i] < 0 || number < first.key) continue;
    found = number >= last.key
                ? last
                : floor_between(found.key <= number ? found : first, last, number, at);
    found_keys[i] = found.key, places[i] = found.place;
  }
}

}  // namespace kd
