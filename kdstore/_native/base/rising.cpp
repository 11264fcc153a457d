#include "base/rising.hpp"

#include <utility>

namespace kd {

namespace {

struct Probe {
  u64 rank, place, key;
};

class Finder {
 public:
  static constexpr size_t kAbreast = 32;

  Finder(const Integers& keys, const Integers* order) : keys_(keys), order_(order) {}

  Probe at(u64 rank) const {
    const u64 place = place_at(rank);
    return {rank, place, keys_[place]};
  }

  // Brings each of `lows` up to its number's floor, which lies between `low` and `high`. The
  // searches go in step, so that their cache misses overlap.
  void narrow(Probe low, Probe high, const u64* wanted, size_t count, Probe* lows) const {
    Probe highs[kAbreast], middles[kAbreast];
    size_t open[kAbreast], open_count = 0;
    const auto reopen = [&](size_t i) {
      open[open_count] = i;
      open_count += (lows[i].key < wanted[i]) & (highs[i].rank - lows[i].rank > 1);
    };
    for (size_t i = 0; i < count; ++i) {
      lows[i] = wanted[i] >= high.key ? high : low, highs[i] = high;
      reopen(i);
    }
    for (int step = 0; open_count; ++step) {
      const size_t searching = std::exchange(open_count, 0);
      for (size_t j = 0; j < searching; ++j) {
        middles[j].rank = guess(lows[open[j]], highs[open[j]], wanted[open[j]], step);
        if (order_) order_->prefetch(middles[j].rank);
      }
      for (size_t j = 0; j < searching; ++j)
        keys_.prefetch(middles[j].place = place_at(middles[j].rank));
      for (size_t j = 0; j < searching; ++j) {
        const size_t i = open[j];
        middles[j].key = keys_[middles[j].place];
        (middles[j].key <= wanted[i] ? lows : highs)[i] = middles[j];
        reopen(i);
      }
    }
  }

 private:
  // Row numbers are mostly spread evenly, so that a few guesses from the values find one. Where
  // they are not, halving takes over.
  static u64 guess(Probe low, Probe high, u64 wanted, int step) {
    constexpr int kMostGuesses = 8;
    const u64 gap = high.rank - low.rank;
    const double share =
        step < kMostGuesses ? double(wanted - low.key) / (high.key - low.key) : 0.5;
    return low.rank + std::clamp<u64>(share * gap + 0.5, 1, gap - 1);
  }

  u64 place_at(u64 rank) const {
    return order_ ? std::min<u64>((*order_)[rank], keys_.count() - 1) : rank;
  }

  const Integers& keys_;
  const Integers* const order_;
};

}  // namespace

void find_floors(const Integers& keys, const Integers* order, const i64* wanted, size_t count,
                 i64* found_keys, i64* places, Job& job) {
  std::fill_n(found_keys, count, -1), std::fill_n(places, count, -1);
  if (!keys.count()) return;
  const Finder finder(keys, order);
  const Probe first = finder.at(0), last = finder.at(keys.count() - 1);
  job.for_each_slice(count, 1 << 14, [&](size_t begin, size_t end) {
    for (; begin < end; begin += Finder::kAbreast) {
      const size_t size = std::min(Finder::kAbreast, end - begin);
      u64 numbers[Finder::kAbreast];
      for (size_t i = 0; i < size; ++i) numbers[i] = std::max<i64>(wanted[begin + i], 0);
      // Numbers that are asked together often lie together, where the keys are more even.
      const auto [least, greatest] = std::minmax_element(numbers, numbers + size);
      const u64 extremes[] = {*least, *greatest};
      Probe ends[2], floors[Finder::kAbreast];
      finder.narrow(first, last, extremes, 2, ends);
      if (ends[1].rank < ends[0].rank) ends[1] = ends[0];
      finder.narrow(ends[0], ends[1], numbers, size, floors);
      for (size_t i = 0; i < size; ++i) {
        if (wanted[begin + i] < 0 || floors[i].key > numbers[i]) continue;
        found_keys[begin + i] = floors[i].key, places[begin + i] = floors[i].place;
      }
    }
  });
}

}  // namespace kd
