// The best k where k is 1, which needs no list.
#pragma once

#include "search/best.hpp"

namespace kd {

class BestOne : public Bounds {
 public:
  BestOne(const Goal& goal, Job&) : Bounds(goal) {}

  KD_INLINE void reset() { reset_bounds(); }
  KD_INLINE u64 tie_row() const { return rows_[place_]; }

  KD_INLINE void offer(const Tile& tile) {
    Lanes smallest = kInfinity;
    for (size_t at = 0; at < tile.count; at += kLanes) {
      smallest =
          min(smallest, choose(tile.wanted >> at & 0xFF, Lanes::load(tile.keys + at), smallest));
    }
    const double key = least(smallest), past = Scale::past_ties(key);
    u64 close = 0;
    for (size_t at = 0; at < tile.count; at += kLanes) {
      close |= u64{Lanes::load(tile.keys + at) <= past} << at;
    }
    close &= tile.wanted;
    if (KD_UNLIKELY(close & (close - 1) || past >= tie_key_)) {
      settle(tile, close);
    } else {
      tie_key_ = key;
      place_ = tile.first_place + lowest_bit(close);
    }
    tighten(past);
  }

  KD_INLINE Found finish() {
    if (tie_key_ == kInfinity) return {};
    found_ = neighbour(tie_key_, place_);
    return {&found_.distance, &found_.row, &found_.place, 1};
  }

 private:
  KD_NOINLINE void settle(const Tile& tile, u64 close) {
    for (; close; close &= close - 1) {
      const double key = tile.keys[lowest_bit(close)];
      const u64 place = tile.first_place + lowest_bit(close);
      const bool better = key == tie_key_ ? rows_[place] < tie_row()
                                          : tie_key_ == kInfinity ||
                                                neighbour(key, place) < neighbour(tie_key_, place_);
      if (better) tie_key_ = key, place_ = place;
    }
  }

  u64 place_ = 0;
  Neighbour found_;
};

}  // namespace kd
