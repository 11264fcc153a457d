#include "search/packet.hpp"

#include <climits>

#include "base/sorting_network.hpp"

namespace kd {
namespace {

// A query alone takes about as long as a packet does over so many points, times the root of k.
constexpr int kPointsForOneNeighbour = 36;
// Past this k, a packet's time for a point grows as fast as that, so an answer is worth no more.
constexpr size_t kMostWorthyK = 32;
constexpr int kPointsToStart = 16, kMostMeasured = 2048;
constexpr size_t kLeastQueries = 4;
constexpr int kPacketsOfCredit = 4;
constexpr size_t kRestingQueries = 256;

// A leaf's seekers are the queries whose bounds reach it. Up to so many measure it one by one,
// which rules most of its points out sooner than ranking them for all eight would.
constexpr int kFewSeekers = 4;

// An entry gives its float's last 10 bits to the slot, which lowers it by less than 2^-13 of
// itself. This makes up for that and for the rounding of float keys.
constexpr double kEntrySlack = 1 + 0x1p-11;

constexpr double kLargestFloatKey = 1e38;  // beyond it, one may have overflowed

// Broadcasting a slot from here leaves the arithmetic units free.
constexpr auto kCounting = [] {
  std::array<int, kPacketSlots> numbers = {};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = i;
  return numbers;
}();

// Passes each entry down `Ranks` of the best, and leaves in its place the one that falls off them.
template <int Ranks>
void insert(Words* best, Words* entries, u64 wanted) {
  Words held[Ranks];
#pragma GCC unroll 16
  for (int rank = 0; rank < Ranks; ++rank) held[rank] = best[rank];
  for (; wanted; wanted &= wanted - 1) {
    const int i = lowest_bit(wanted);
    const Words entry = entries[i];
    entries[i] = max(entry, held[Ranks - 1]);
#pragma GCC unroll 16
    for (int rank = Ranks - 1; rank; --rank)
      held[rank] = min(held[rank], max(held[rank - 1], entry));
    held[0] = min(held[0], entry);
  }
#pragma GCC unroll 16
  for (int rank = 0; rank < Ranks; ++rank) best[rank] = held[rank];
}

// As many ranks at a time as registers hold.
KD_INLINE void insert(Words* best, size_t ranks, Words* entries, u64 wanted) {
  static constexpr void (*kByRanks[])(Words*, Words*, u64) = {
      insert<1>, insert<2>, insert<3>, insert<4>,  insert<5>,  insert<6>,
      insert<7>, insert<8>, insert<9>, insert<10>, insert<11>, insert<12>};
  for (size_t band; ranks; best += band, ranks -= band) {
    band = std::min(ranks, std::size(kByRanks) / kWordParts);
    kByRanks[band - 1](best, entries, wanted);
  }
}

}  // namespace

template <int Dims>
Packet<Dims>::Packet(const Goal& goal, LeafReader& leaves, Screen* screen, Job& job)
    : goal_(goal),
      forest_(goal.forest),
      rows_(goal.forest),
      copies_rows_(goal.k > 1 && forest_.snapshot.is_single() && !forest_.enter(0).rows),
      leaves_(leaves),
      screen_(screen),
      screens_by_lane_(screen && screen->varies()),
      pacer_(job),
      longest_(goal.scale.distance(goal.limit)),
      worth_(kPointsForOneNeighbour * std::sqrt(std::min(goal.k, kMostWorthyK))) {
  for (int lane = 0; lane < kLanes; ++lane) queries_[lane].values = points_[lane];
}

template <int Dims>
unsigned Packet<Dims>::search() {
  const u32 segment = queries_[0].segment;
  points_measured_ = kPointsToStart;
  is_overrun_ = size_ < kLeastQueries;
  if (!is_overrun_) start(forest_.enter(segment));
  if (!is_overrun_) climb(forest_.enter(segment), segment);
  const unsigned answered = is_overrun_ ? 0 : measure_best() & first_bits(size_);
  queries_answered += count_bits(answered);
  const int most = kPacketsOfCredit * kLanes * worth_;
  credit_ = std::min(most, credit_ + count_bits(answered) * worth_ - points_measured_);
  if (credit_ < -most) credit_ = -most / 2, resting_ = kRestingQueries;
  return answered;
}

template <int Dims>
KD_INLINE void Packet<Dims>::start(const Tree& tree) {
  const u64 leaf = queries_[0].leaf, group = tree.open_group(tree.leaf_tier, leaf / kLanes);
  int firsts[kLanes];
  for (size_t lane = 0; lane < kLanes; ++lane) firsts[lane] = lane < size_ ? lane * Dims : 0;
  for (size_t lane = 0; screens_by_lane_ && lane < size_; ++lane)
    lines_[lane] = line_of(forest_, queries_[lane]);
  double span = 0;
  KD_UNROLLED(axis, Dims) {
    exact_[axis] = Lanes::gather(points_[0] + axis, firsts);
    low_[axis] = least(exact_[axis]), high_[axis] = greatest(exact_[axis]);
    tree.with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
      const auto* ends =
          tree.group_boxes<decltype(type)>(group) + 2 * axis * kLanes + leaf % kLanes;
      span = std::max(span, std::max<double>(high_[axis], ends[kLanes]) -
                                std::min<double>(low_[axis], ends[0]));
    });
  }
  if ((is_overrun_ = !(span > 1e-100 && span < 1e100))) return;
  scale_ = 1 / span, unit_ = span * span;
  for (int axis = 0; axis < Dims; ++axis) {
    local_[axis] = narrowed((exact_[axis] - low_[axis]) * scale_);
    coordinates_[axis][0] = kInfinity;
  }
  bounds_ = widest_bound_ = goal_.limit;
  const Words none = bits_of(narrowed(above_float_key(goal_.limit) * kEntrySlack)) & ~kSlotMask;
  std::fill_n(best_, goal_.k + 1, none);
  slots_used_ = kLanes, slot_rows_[0] = 0, slot_to_place_[0] = first_place_in(queries_[0].segment);
}

// Above the float key of any point whose exact key is at most this, or could tie with it.
//
// In units of the span, a query's offsets are at most 1, so those of a point at a distance d are at
// most 1 + d. Each is rounded by a 2^-24th of itself, which moves the distance by less than
// e = 2^-22 + 2^-23 d. The arithmetic on floats adds a factor below 1 + 2^-21 to the key, and
// (d + 2^-22)^2 <= (1 + 2^-15) d^2 + (1 + 2^15) 2^-44.
template <int Dims>
KD_INLINE Lanes Packet<Dims>::above_float_key(const Lanes& key) const {
  return key * (scale_ * scale_ * (1 + 0x1p-14)) + 0x1p-28;
}

// The queries' own leaves come first, and then the relatives of each ancestor.
template <int Dims>
KD_INLINE void Packet<Dims>::climb(const Tree& tree, u32 segment) {
  unsigned seen = 0;
  for (size_t lane = 0; lane < size_; ++lane) seen |= 1u << queries_[lane].leaf % kLanes;
  u64 parent = queries_[0].leaf / kLanes;
  for (unsigned rest = seen; rest; rest &= rest - 1) {
    scan_leaf(tree, segment, parent * kLanes + lowest_bit(rest), 0xFF);
  }
  bool is_enclosed = false;
  for (int tier = tree.leaf_tier; tier >= 0 && !is_enclosed; --tier) {
    visit_children(tree, segment, tier, parent, ~seen);
    is_enclosed = tier && tier < tree.leaf_tier && tree.with_coordinate_type([&](auto type) {
      return lies_well_inside<decltype(type)>(tree, tier - 1, parent);
    });
    seen = 1u << parent % kLanes, parent /= kLanes;
  }
  if (forest_.snapshot.is_single() || (is_enclosed && forest_.directory().is_apart(segment)))
    return;
  forest_.directory().climb_from(segment,
                                 [&](u32 group, unsigned lanes) { visit_entries(group, lanes); });
}

// Whether every face of a node's box is farther from all the queries than their bounds.
template <int Dims>
template <class T>
KD_INLINE bool Packet<Dims>::lies_well_inside(const Tree& tree, int tier, u64 node) const {
  const T* box = tree.group_boxes<T>(tree.open_group(tier, node / kLanes)) + node % kLanes;
  return is_well_inside(low_, high_, box, Dims, tree.box_overlap, widest_bound_);
}

template <int Dims>
void Packet<Dims>::visit_entries(u32 number, unsigned lanes) {
  const Directory::Group& group = forest_.directory().group(number);
  visit_in_reach(forest_.directory().boxes(number), lanes & group.lanes, [&](int lane, unsigned) {
    const Directory::Entry entry = group.entries[lane];
    if (!entry.is_segment) return visit_entries(entry.number, 0xFF);
    visit_children(forest_.enter(entry.number), entry.number, 0, 0, 0xFF);
  });
}

template <int Dims>
void Packet<Dims>::visit_children(const Tree& tree, u32 segment, int tier, u64 parent,
                                  unsigned lanes) {
  pacer_.step(4);
  lanes &= tier ? 0xFF : first_bits(tree.nodes_in(0));
  tree.with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
    const auto* boxes = tree.group_boxes<decltype(type)>(tree.open_group(tier, parent));
    visit_in_reach(boxes, lanes, [&](int lane, unsigned seekers) KD_INLINE_LAMBDA {
      const u64 node = parent * kLanes + lane;
      if (tier == tree.leaf_tier) return scan_leaf(tree, segment, node, seekers);
      if (KD_UNLIKELY(tree.live.has_dead_subtrees) && !tree.live_count(tier, node)) return;
      visit_children(tree, segment, tier + 1, node, 0xFF);
    });
  });
}

// Nearest first, each box that is within some query's bound.
template <int Dims>
template <class T, class Visit>
KD_INLINE void Packet<Dims>::visit_in_reach(const T* boxes, unsigned lanes, Visit visit) {
  const Lanes keys = Metric<SquaredNorm, Dims, false>({}, Dims).near_keys(low_, high_, boxes, 0);
  if (!(lanes &= keys <= widest_bound_)) return;
  const Words leading =
      bits_of(narrowed(choose(lanes, min(keys * (scale_ * scale_), 1e30), kInfinity)));
  Words order = (leading & -kLanes) | counting_from(0);
  network::sort<kWordParts>(order.part);
  for (int i = 0, count = count_bits(lanes); i < count && !is_overrun_; ++i) {
    const int lane = order.at(i) & (kLanes - 1);
    const Lanes own = SquaredNorm({})(Dims, 0, [&](int axis) KD_INLINE_LAMBDA {
      const T* ends = boxes + 2 * axis * kLanes + lane;
      return max(max(double(ends[0]) - exact_[axis], exact_[axis] - double(ends[kLanes])), 0.0);
    });
    if (const unsigned seekers = own <= bounds_) visit(lane, seekers);
  }
}

template <int Dims>
void Packet<Dims>::scan_leaf(const Tree& tree, u32 segment, u64 leaf, unsigned seekers) {
  ++leaves_scanned;
  const Leaf own = tree.leaf_at(leaf);
  const u64 begin = own.begin, size = own.count;
  for (u64 done = 0; done < size; done += Tile::kPoints) {
    const int count = std::min<u64>(Tile::kPoints, size - done);
    points_measured_ += count;
    is_overrun_ |= slots_used_ + count > kSlots || points_measured_ > kMostMeasured;
    if (is_overrun_) return;
    u64 wanted = first_bits(count);
    if (KD_UNLIKELY(tree.live)) wanted &= tree.live.from(begin + done);
    if (KD_UNLIKELY(screen_) && !(wanted &= screen(segment, begin + done, count))) continue;
    tree.with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
      const auto* columns = leaves_.points<decltype(type)>(tree, own) + done;
      if (count_bits(seekers) <= kFewSeekers)
        wanted &= within_bounds(columns, size, count, seekers);
      if (wanted) copy_points(columns, size, count);
    });
    if (!wanted) continue;
    for (int at = 0; at < count; at += kLanes) {
      slot_to_place_[(slots_used_ + at) / kLanes] =
          first_place_in(segment) + begin + done - slots_used_;
    }
    if (copies_rows_) {
      const u64* rows = leaves_.rows(tree, own) + done;
      for (int at = 0; at < count; at += kLanes) {
        std::memcpy(slot_rows_ + slots_used_ + at, rows + at, kLanes * sizeof(u64));
      }
    } else {
      tree.prefetch_rows(begin + done, count);
    }
    KD_UNLIKELY(screens_by_lane_) ? rank<true>(count, wanted) : rank<false>(count, wanted);
  }
}

// Returns a bit for each point that is within the bound of one of the seekers.
template <int Dims>
template <class T>
KD_INLINE u64 Packet<Dims>::within_bounds(const T* columns, size_t stride, size_t count,
                                          unsigned seekers) const {
  const Metric<SquaredNorm, Dims, false> metric({}, Dims);
  u64 within = 0;
  for (seekers &= first_bits(size_); seekers; seekers &= seekers - 1) {
    const int lane = lowest_bit(seekers);
    const Lanes bound = reinterpret_cast<const double*>(&bounds_)[lane];
    for (size_t at = 0; at < count; at += kLanes) {
      within |= u64{metric.point_keys(points_[lane], columns + at, stride, 0) <= bound} << at;
    }
  }
  return within;
}

// Returns a bit for each point that passes for some query.
template <int Dims>
KD_NOINLINE u64 Packet<Dims>::screen(u32 segment, u64 first, size_t count) {
  const Holder holder = forest_.holder(segment);
  if (!screens_by_lane_) return screen_->passing(holder, 0, first, count);
  u64 own[kLanes], any = 0;
  screen_->passing(holder, lines_, size_, first, count, own);
  int failing[2][kLanes];
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const u64 bits = own[lane < size_ ? lane : 0];
    any |= bits, failing[0][lane] = ~bits, failing[1][lane] = ~bits >> 32;
  }
  failing_[0] = Words::load(failing[0]), failing_[1] = Words::load(failing[1]);
  return any;
}

template <int Dims>
template <class T>
KD_INLINE void Packet<Dims>::copy_points(const T* columns, size_t stride, size_t count) {
  // Copies, which no store below can be taken to change.
  const size_t first_slot = slots_used_;
  const Lanes scale = scale_;
  double low[Dims];
  KD_UNROLLED(axis, Dims) low[axis] = low_[axis];
  for (size_t at = 0; at < count; at += kLanes) {
    KD_UNROLLED(axis, Dims) {
      const Lanes values = Lanes::load(columns + axis * stride + at);
      values.store(&coordinates_[axis][first_slot + at]);
      narrowed((values - low[axis]) * scale).store(&offsets_[axis][at]);
    }
  }
}

// Of the points just copied.
template <int Dims>
template <bool ByLane>
KD_INLINE void Packet<Dims>::rank(int count, u64 points) {
  Singles local[Dims];
  KD_UNROLLED(axis, Dims) local[axis] = local_[axis];
  const int* slots = &kCounting[slots_used_];
  const auto next_entry = [&](int i) KD_INLINE_LAMBDA {
    Singles gap = local[0] - offsets_[0][i], key = gap * gap;
    KD_UNROLLED(axis, Dims - 1) {
      gap = local[axis + 1] - offsets_[axis + 1][i], key = fused(gap, gap, key);
    }
    Words bits = bits_of(key);
    if constexpr (ByLane) bits = bits | failing_[i / 32] << (31 - i % 32) >> 31;
    // Without its sign, even the NaN of a damaged file comes after every key.
    return (bits & (INT_MAX - kSlotMask)) | slots[i];
  };
  const Words worst = best_[goal_.k];
  if (goal_.k == 1) {
    Words first = best_[0], second = worst;
    for (; points; points &= points - 1) {
      const Words entry = next_entry(lowest_bit(points));
      second = min(second, max(first, entry)), first = min(first, entry);
    }
    best_[0] = first, best_[1] = second;
  } else {
    // Marked, not packed: where a store goes must not wait for a key.
    Words entries[Tile::kPoints];
    u64 wanted = 0;
    for (; points; points &= points - 1) {
      const int i = lowest_bit(points);
      wanted |= u64{((entries[i] = next_entry(i)) < worst) != 0} << i;
    }
    if (!wanted) return;
    insert(best_, goal_.k + 1, entries, wanted);
  }
  slots_used_ += (count + kLanes - 1) / kLanes * kLanes;
  const Lanes kth = floats_in(best_[goal_.k - 1] & ~kSlotMask);
  bounds_ = min(bounds_, (kth * kEntrySlack + 0x1p-28) * unit_);
  widest_bound_ = greatest(bounds_);
}

// Returns the lanes for which the best by float keys are proved to be the best.
template <int Dims>
KD_INLINE unsigned Packet<Dims>::measure_best() {
  const RowNumbers rows = rows_;  // a copy, which no store below can be taken to change
  const size_t k = goal_.k;
  const bool copies_rows = copies_rows_;
  Lanes last = -1.0, farthest = 0.0;
  unsigned unordered = 0;
  for (size_t rank = 0; rank < k; ++rank) {
    int slots[kLanes];
    (best_[rank] & kSlotMask).store(slots);
    const Lanes keys = SquaredNorm({})(Dims, 0, [&](int axis) KD_INLINE_LAMBDA {
      return Lanes::gather(coordinates_[axis], slots) - exact_[axis];
    });
    unordered |= keys <= Scale::past_ties(last);
    last = keys, farthest = max(farthest, keys);
    double distances[kLanes];
    sqrt(keys).store(distances);
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const unsigned slot = slots[lane];
      const u64 place = slot_to_place_[slot / kLanes] + slot;
      distances_[lane][rank] = distances[lane], places_[lane][rank] = place;
      found_rows_[lane][rank] = copies_rows ? slot_rows_[slot] : rows[place];
    }
  }
  std::fill_n(counts_, kLanes, k);
  for (size_t lane = 0; lane < size_; ++lane) goal_.scale.from_roots(distances_[lane], k);
  const unsigned short_of_k = goal_.limit < farthest;
  for (unsigned rest = unordered | short_of_k; rest; rest &= rest - 1) {
    put_in_order(lowest_bit(rest), short_of_k >> lowest_bit(rest) & 1);
  }
  // No box was skipped within `bounds_`, and no point passed over below the spare's float key.
  const Lanes needed = min(Scale::past_ties(farthest), goal_.limit);
  const Lanes spare = min(floats_in(best_[k] & ~kSlotMask), kLargestFloatKey);
  return (needed <= bounds_) & (above_float_key(needed) < spare);
}

template <int Dims>
void Packet<Dims>::put_in_order(int lane, bool may_be_short) {
  size_t& count = counts_[lane];
  // Those that are none come last, and on a sphere would pass for the far side.
  while (may_be_short && count && !(best_[count - 1].at(lane) & kSlotMask)) --count;
  finish_sorting(distances_[lane], found_rows_[lane], places_[lane], count);
  while (may_be_short && count && distances_[lane][count - 1] > longest_) --count;
}

template class Packet<2>;
template class Packet<3>;

}  // namespace kd
