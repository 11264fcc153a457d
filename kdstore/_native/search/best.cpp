#include "search/best.hpp"

#include "base/select.hpp"

namespace kd {

BestK::BestK(const Goal& goal, Job& job)
    : Bounds(goal),
      is_ranked_(goal.k < Ranking::kMostRanks),
      // A ranked list seldom grows so long.
      crowd_(is_ranked_ ? 4 * goal.k + 48 : goal.k + goal.k / 2),
      capacity_(crowd_ + 2 * Tile::kPoints),
      keys_(2 * capacity_),
      places_(3 * capacity_),
      sorter_(job),
      ranking_(goal.k + 1, is_ranked_ ? capacity_ : 1) {}

// Among ties the bound cannot tighten, and only thinning finds the row that a point must beat.
KD_INLINE bool BestK::is_crowded() const {
  return count_ >= crowd_ || (ranking_.is_tied_from(goal_.k - 1) && count_ > goal_.k * 3 / 2 + 16);
}

KD_INLINE bool BestK::looks_all_equal(const Tile& tile) const {
  const u64 others = tile.wanted & (tile.wanted - 1);
  const double first = tile.keys[lowest_bit(tile.wanted)];
  // Without branches, as the count and the first comparison are each hard to foresee.
  const bool are_many = size_t(count_bits(others)) >= goal_.k;
  const bool ends_agree = first == tile.keys[highest_bit(tile.wanted)];
  return (are_many & ends_agree) && first == tile.keys[lowest_bit(others)];
}

// Among equal points, the first k of a leaf show at once which row any other must beat.
KD_NOINLINE u64 BestK::without_outranked(const Tile& tile) {
  const auto bits_where = [&](auto test) {
    u64 bits = 0;
    for (size_t at = 0; at < tile.count; at += kLanes)
      bits |= u64{test(Lanes::load(tile.keys + at))} << at;
    return bits & tile.wanted;
  };
  const RowNumbers rows = rows_;
  double key = kInfinity;
  for (size_t at = 0; at < tile.count; at += kLanes) {
    key = std::min(key,
                   least(choose(tile.wanted >> at & 0xFF, Lanes::load(tile.keys + at), kInfinity)));
  }
  u64 nearest = bits_where([&](const Lanes& keys) { return keys <= key; });
  if (key <= tie_key_ && size_t(count_bits(nearest)) >= goal_.k) {
    u64 highest = 0;
    for (size_t i = 0; i < goal_.k; ++i, nearest &= nearest - 1) {
      highest = std::max(highest, rows[tile.first_place + lowest_bit(nearest)]);
    }
    if (key < tie_key_ || highest < tie_row_) tie_key_ = key, tie_row_ = highest;
    tighten(Scale::past_ties(key));
  }
  u64 wanted = bits_where([&](const Lanes& keys) { return keys <= bound_; });
  for (u64 rest = wanted & bits_where([&](const Lanes& keys) { return tie_key_ <= keys; }); rest;
       rest &= rest - 1) {
    wanted ^= u64{rows[tile.first_place + lowest_bit(rest)] > tie_row_} << lowest_bit(rest);
  }
  return wanted;
}

KD_INLINE void BestK::offer_to_few(const Tile& tile, u64 wanted) {
  constexpr int kAtOnce = Ranking::InRegisters::kAtOnce;
  if (!ranked_) ranking_.clear(tile.keys[lowest_bit(wanted)] + tile.keys[highest_bit(wanted)]);
  double* keys = keys_.get();
  u64 *places = places_.get(), rest = wanted;
  const size_t count = count_ + count_bits(rest);
  {
    Ranking::InRegisters ranking(ranking_);
    for (size_t at = count_; at < count; at += kAtOnce) {
      double taken[kAtOnce];
      KD_UNROLLED(j, kAtOnce) {
        const int i = rest ? lowest_bit(rest) : Tile::kPoints;
        keys[at + j] = taken[j] = tile.keys[i], places[at + j] = tile.first_place + i;
        rest &= rest - 1;
      }
      ranking.add(taken, at);
    }
  }
  ranked_ = count_ = count;
  tighten(ranking_.bound_at(goal_.k - 1));
  if (KD_UNLIKELY(is_crowded())) thin(), update_ranking();
}

void BestK::offer(const Tile& tile) {
  u64 wanted = tile.wanted;
  if (KD_UNLIKELY(looks_all_equal(tile)) && !(wanted = without_outranked(tile))) return;
  if (goal_.k < Ranking::InRegisters::kMost) return offer_to_few(tile, wanted);
  double* keys = &keys_[count_];
  u64* places = &places_[count_];
  for (size_t at = 0; at < tile.count; at += kLanes) {
    const unsigned bits = wanted >> at & 0xFF;
    u64 own[kLanes];
    for (size_t i = 0; i < kLanes; ++i) own[i] = tile.first_place + at + i;
    keys = compress(tile.keys + at, bits, keys), places = compress(own, bits, places);
  }
  count_ = keys - keys_.get();
  if (count_ < tighten_at_) return;
  if (is_ranked_) update_ranking();
  if (!is_ranked_ || KD_UNLIKELY(is_crowded())) thin();
  // Ranking a few costs nearly as much as ranking many, and would tighten a large k's bound little.
  tighten_at_ = is_ranked_ ? std::min(crowd_, count_ + 1 + goal_.k / 8) : crowd_;
}

Found BestK::finish() {
  if (is_ranked_ && count_) {
    if (ranked_ < count_) update_ranking();
    const size_t close = ranking_.count_through(std::min(count_, goal_.k) - 1);
    const bool is_told_apart = ranking_.bound_at(std::min(count_, goal_.k) - 1) < kInfinity;
    if (close < ranking_.capacity() && is_told_apart) return in_ranked_order(close);
  }
  if (count_ > goal_.k) thin();
  return sorted();
}

void BestK::update_ranking() {
  if (!ranked_) ranking_.clear(keys_[0] + keys_[count_ - 1]);
  ranking_.add(keys_.get(), ranked_, count_);
  ranked_ = count_;
  tighten(ranking_.bound_at(goal_.k - 1));
}

void BestK::thin() {
  const size_t k = goal_.k;
  if (is_ranked_) drop_past_bound();
  if (count_ > k + k / 4 || !is_ranked_) {
    tighten(Scale::past_ties(select(keys_.get(), count_, k - 1, &keys_[capacity_]).value));
    drop_past_bound();
  }
  if (count_ > k + k / 4) settle_ties();
  ranked_ = 0;
}

void BestK::drop_past_bound() {
  size_t kept = 0;
  for (size_t at = 0; at < count_; at += kLanes) {
    const unsigned bits = (Lanes::load(&keys_[at]) <= bound_) & first_bits(count_ - at);
    compress(&keys_[at], bits, &keys_[kept]);
    compress(&places_[at], bits, &places_[kept]);
    kept += count_bits(bits);
  }
  count_ = kept;
}

// Keeps exactly the best k of more.
void BestK::settle_ties() {
  if (!neighbours_.get()) neighbours_ = Buffer<Neighbour>(2 * capacity_);
  Neighbour* all = neighbours_.get();
  for (size_t i = 0; i < count_; ++i)
    all[i] = {goal_.scale.distance(keys_[i]), rows_[places_[i]], i};
  Neighbour* worst = all + goal_.k - 1;
  if (!std::is_sorted(all, all + count_)) std::nth_element(all, worst, all + count_);
  tie_key_ = keys_[worst->place], tie_row_ = worst->row;
  tighten(Scale::past_ties(tie_key_));
  count_ = goal_.k;
  for (size_t i = 0; i < count_; ++i) all[i] = {keys_[all[i].place], 0, places_[all[i].place]};
  for (size_t i = 0; i < count_; ++i) keys_[i] = all[i].distance, places_[i] = all[i].place;
}

KD_INLINE Found BestK::in_ranked_order(size_t count) {
  double* distances = &keys_[capacity_];
  u64 *places = &places_[capacity_], *rows = places + capacity_;
  const RowNumbers rows_of = rows_;  // a copy, which no store below can be taken to change
  for (size_t first = 0; first < count; first += kLanes) {
    int numbers[kLanes];
    ranking_.numbers_from(first).store(numbers);
    roots_of(Lanes::gather(keys_.get(), numbers), goal_.scale).store(distances + first);
  }
  for (size_t i = 0; i < count; ++i) rows[i] = rows_of[places[i] = places_[ranking_.number_at(i)]];
  goal_.scale.from_roots(distances, count);
  finish_sorting(distances, rows, places, count);
  return {distances, rows, places, std::min(count, goal_.k)};
}

Found BestK::sorted() {
  if (!neighbours_.get()) neighbours_ = Buffer<Neighbour>(2 * capacity_);
  Neighbour *unsorted = neighbours_.get(), *sorted = unsorted + capacity_;
  to_distances(keys_.get(), count_, goal_.scale);
  for (size_t i = 0; i < count_; ++i) unsorted[i] = {keys_[i], rows_[places_[i]], places_[i]};
  sorter_.sort(unsorted, count_, sorted);
  u64* rows = &places_[capacity_];
  for (size_t i = 0; i < count_; ++i) {
    keys_[i] = sorted[i].distance, rows[i] = sorted[i].row, places_[i] = sorted[i].place;
  }
  return {keys_.get(), rows, places_.get(), std::min(count_, goal_.k)};
}

}  // namespace kd
