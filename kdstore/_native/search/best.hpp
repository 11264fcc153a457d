// Collectors that keep the best k. They work on keys, with a bound wide enough to keep whatever
// could tie, and look at reported distances and rows only to settle near-ties and at the end.
#pragma once

#include "base/buffer.hpp"
#include "base/select.hpp"
#include "search/neighbour.hpp"
#include "search/search.hpp"
#include "search/smallest_keys.hpp"

namespace kd {

struct Goal {
  const Forest& forest;
  Scale scale;
  size_t k;
  double limit;          // the largest key allowed
  double approximation;  // 1 for exact answers
};

struct Found {
  const Neighbour* neighbours;
  size_t count;
};

class Best {
 public:
  static constexpr bool kSeeksNearest = true;
  explicit Best(const Goal& goal) : goal_(goal), rows_(goal.forest) {}

  KD_INLINE double bound() const { return bound_; }
  KD_INLINE double box_bound() const { return box_bound_; }
  // From this key up, a point is wanted only if its row is below tie_row().
  KD_INLINE double tie_key() const { return tie_key_; }

  // The largest key that ties with tie_key().
  KD_NOINLINE double last_tie_key() const {
    return goal_.scale.limit(goal_.scale.distance(tie_key_));
  }

 protected:
  KD_INLINE void reset_bounds() {
    bound_ = box_bound_ = goal_.limit;
    tie_key_ = kInfinity;
  }
  KD_INLINE void tighten(double bound) {
    bound_ = std::min(bound_, bound);
    // Until there are k neighbours nothing is skipped, however large eps is.
    box_bound_ = std::min(goal_.limit, bound < 1e307 ? bound * goal_.approximation : bound);
    box_bound_ = std::min(box_bound_, bound_);
  }
  KD_INLINE Neighbour neighbour(double key, u64 place) const {
    return {goal_.scale.distance(key), rows_[place], place};
  }

  const Goal goal_;
  const Rows rows_;
  double bound_, box_bound_, tie_key_;
};

class BestOne : public Best {
 public:
  BestOne(const Goal& goal, Job&) : Best(goal) {}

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
    if (tie_key_ == kInfinity) return {&found_, 0};
    found_ = neighbour(tie_key_, place_);
    return {&found_, 1};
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

// Points that were within the bound when they were seen. Thinned whenever `crowd` have gathered.
class Candidates : public Best {
 public:
  KD_INLINE u64 tie_row() const { return tie_row_; }

 protected:
  Candidates(const Goal& goal, size_t crowd, Job& job)
      : Best(goal),
        crowd_(crowd),
        capacity_(crowd + Tile::kPoints + kLanes),
        keys_(capacity_),
        places_(capacity_),
        unsorted_(capacity_),
        sorted_(capacity_),
        sorter_(job) {}

  KD_INLINE void clear() {
    reset_bounds();
    count_ = 0;
  }

  KD_INLINE void drop_past_bound() {
    size_t kept = 0;
    for (size_t at = 0; at < count_; at += kLanes) {
      const unsigned bits = (Lanes::load(&keys_[at]) <= bound_) & first_bits(count_ - at);
      compress(&keys_[at], bits, &keys_[kept]);
      compress(&places_[at], bits, &places_[kept]);
      kept += count_bits(bits);
    }
    count_ = kept;
  }

  // Keeps exactly the best k of more, which only a crowd of ties makes necessary.
  KD_NOINLINE void settle() {
    Neighbour* all = unsorted_.get();
    for (size_t i = 0; i < count_; ++i) {
      all[i] = {goal_.scale.distance(keys_[i]), rows_[places_[i]], i};
    }
    Neighbour* worst = all + goal_.k - 1;
    if (!std::is_sorted(all, all + count_)) std::nth_element(all, worst, all + count_);
    tie_key_ = keys_[worst->place];
    tie_row_ = worst->row;
    tighten(Scale::past_ties(tie_key_));
    count_ = goal_.k;
    for (size_t i = 0; i < count_; ++i) {
      all[i] = {keys_[all[i].place], 0, places_[all[i].place]};
    }
    for (size_t i = 0; i < count_; ++i) keys_[i] = all[i].distance, places_[i] = all[i].place;
  }

  Found sorted() {
    goal_.scale.to_distances(keys_.get(), count_);
    for (size_t i = 0; i < count_; ++i) {
      unsorted_[i] = {keys_[i], rows_[places_[i]], places_[i]};
    }
    sorter_.sort(unsorted_.get(), count_, sorted_.get());
    return {sorted_.get(), std::min(count_, goal_.k)};
  }

  const size_t crowd_, capacity_;
  Buffer<double> keys_;
  Buffer<u64> places_;
  Buffer<Neighbour> unsorted_, sorted_;
  NeighbourSorter sorter_;
  size_t count_ = 0;
  u64 tie_row_ = 0;
};

// A small k: a sorted array gives the bound after every leaf.
class BestFew : public Candidates {
 public:
  static constexpr size_t kMost = SmallestKeys::kCapacity;
  BestFew(const Goal& goal, Job& job)
      : Candidates(goal, 64, job), none_(goal.k), smallest_(none_) {}

  KD_INLINE void reset() {
    clear();
    smallest_ = none_;
  }

  KD_NOINLINE void offer(const Tile& tile) {
    SmallestKeys smallest = smallest_;
    double* keys = keys_.get();
    u64* places = places_.get();
    const size_t count = count_ + count_bits(tile.wanted);
    u64 rest = tile.wanted;
    for (size_t at = count_; at < count; at += SmallestKeys::kAtOnce) {
      double taken[SmallestKeys::kAtOnce];
#pragma GCC unroll 4
      for (int j = 0; j < SmallestKeys::kAtOnce; ++j, rest &= rest - 1) {
        const int i = rest ? lowest_bit(rest) : Tile::kPoints;
        keys[at + j] = taken[j] = tile.keys[i];
        places[at + j] = tile.first_place + i;
      }
      smallest.insert(taken);
    }
    count_ = count;
    smallest_ = smallest;
    tighten(smallest.bound());
    if (KD_UNLIKELY(count >= crowd_)) thin();
  }

  KD_NOINLINE Found finish() {
    drop_past_bound();
    if (KD_UNLIKELY(count_ > kMost)) settle();
    return ranked();
  }

 private:
  KD_NOINLINE void thin() {
    drop_past_bound();
    if (count_ > 2 * kMost) settle();
  }

  // A neighbour's rank is the number that come before it, counted without a branch.
  KD_INLINE Found ranked() {
    const size_t count = count_;
    double* distances = keys_.get();
    goal_.scale.to_distances(distances, count);
    const unsigned used = first_bits(count);
    const Lanes low = Lanes::load(distances), high = Lanes::load(distances + kLanes);
    const Rows rows = rows_;  // a copy, which no store below can be taken to change
    const u64* places = places_.get();
    Neighbour* sorted = sorted_.get();
    unsigned filled = 0;
    for (size_t i = 0; i < count; ++i) {
      const Neighbour next = {distances[i], rows[places[i]], places[i]};
      size_t rank = count_bits(((low < next.distance) | (high < next.distance) << 8) & used);
      // Equal distances share a count, and are put in order of row.
      if (KD_UNLIKELY(filled >> rank & 1)) {
        const size_t first = rank;
        rank += lowest_bit(~(filled >> rank));
        filled |= 1u << rank;
        for (; rank > first && next.row < sorted[rank - 1].row; --rank) {
          sorted[rank] = sorted[rank - 1];
        }
      }
      filled |= 1u << rank;
      sorted[rank] = next;
    }
    return {sorted, std::min(count, goal_.k)};
  }

  const SmallestKeys none_;
  SmallestKeys smallest_;
};

// A large k: the bound comes from selecting among the candidates each time they have grown by
// half, a few vector steps a point where a heap would take a logarithm's worth of branches.
class BestMany : public Candidates {
 public:
  BestMany(const Goal& goal, Job& job)
      : Candidates(goal, goal.k + goal.k / 2, job), work_(capacity_) {}

  KD_INLINE void reset() {
    clear();
    thin_at_ = goal_.k;
  }

  KD_NOINLINE void offer(const Tile& tile) {
    for (size_t at = 0; at < tile.count; at += kLanes) {
      const unsigned bits = tile.wanted >> at & 0xFF;
      u64 places[kLanes];
      for (size_t i = 0; i < kLanes; ++i) places[i] = tile.first_place + at + i;
      compress(tile.keys + at, bits, &keys_[count_]);
      compress(places, bits, &places_[count_]);
      count_ += count_bits(bits);
    }
    if (count_ >= thin_at_) thin();
  }

  KD_NOINLINE Found finish() {
    if (count_ > goal_.k) thin();
    return sorted();
  }

 private:
  KD_NOINLINE void thin() {
    tighten(Scale::past_ties(select(keys_.get(), count_, goal_.k - 1, work_.get()).value));
    drop_past_bound();
    if (count_ > goal_.k + goal_.k / 4) settle();
    thin_at_ = crowd_;
  }

  Buffer<double> work_;
  size_t thin_at_ = 0;
};

}  // namespace kd
