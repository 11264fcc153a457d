#include "search/range.hpp"

#include "base/compress.hpp"
#include "search/neighbour.hpp"
#include "search/neighbourhood.hpp"
#include "search/ranking.hpp"
#include "search/search.hpp"

namespace kd {
namespace {

// A box query as a metric: the key is 0 inside and infinite outside.
class BoxMetric {
 public:
  static constexpr bool kIsFewFlatAxes = false;
  BoxMetric(int dims, int pieces) : dims_(dims), pieces_(pieces) {}
  int dims() const { return dims_; }

  template <class T>
  KD_INLINE Lanes point_keys(const double* query, const T* columns, size_t stride, double) const {
    return keys(query, columns, columns, stride);
  }
  // A box overlaps a piece if its high end is past the piece's low end, and the reverse.
  template <class T>
  KD_INLINE Lanes near_keys(const double* query, const double*, const T* boxes, double) const {
    return keys(query, boxes + kLanes, boxes, 2 * kLanes);
  }
  template <class T>
  KD_INLINE Lanes far_keys(const double* query, const double*, const T* boxes, double) const {
    return keys(query, boxes, boxes + kLanes, 2 * kLanes);
  }

 private:
  template <class T>
  KD_INLINE Lanes keys(const double* query, const T* past_low, const T* before_high,
                       size_t stride) const {
    unsigned on_every_axis = 0xFF;
    for (int axis = 0; axis < dims_; ++axis) {
      const Lanes first = Lanes::load(past_low + axis * stride);
      const Lanes second = Lanes::load(before_high + axis * stride);
      unsigned in_a_piece = 0;
      for (int piece = 0; piece < pieces_; ++piece) {
        const double* ends = query + 2 * piece * dims_ + axis;
        in_a_piece |= (ends[0] <= first) & (second <= ends[dims_]);
      }
      on_every_axis &= in_a_piece;
    }
    return choose(on_every_axis, 0.0, kInfinity);
  }

  int dims_, pieces_;
};

// Counts one query's hits; or given a listing, lists them.
class HitCollector {
 public:
  static constexpr bool kSeeksNearest = false;

  HitCollector(const Forest& forest, const Scale& scale, const Listing* listing, Job& job)
      : forest_(forest),
        rows_of_(forest),
        scale_(scale),
        listing_(listing),
        needs_keys_(listing && (listing->distances || listing->layout == Listing::kEntry)),
        has_values_(needs_keys_ || (listing && (listing->points || listing->places))),
        sorter_(job),
        pacer_(job) {}

  KD_INLINE double bound() const { return bound_; }
  KD_INLINE bool needs_keys() const { return needs_keys_; }
  KD_INLINE bool only_counts() const { return !listing_; }
  KD_INLINE void count(u64 more) { found_ += more; }
  u64 found() const { return found_; }

  KD_INLINE void start(u64 query, double bound) {
    bound_ = bound, found_ = 0;
    if (listing_) make_room(query);
  }

  KD_INLINE void offer(const Tile& tile) {
    found_ += count_bits(tile.wanted);
    if (listing_) keep_from_leaf(tile);
  }

  // Points that lie anywhere.
  KD_INLINE void offer(const Tile& tile, const u64* rows, const u64* places) {
    found_ += count_bits(tile.wanted);
    if (listing_)
      keep(tile, [&](int i) { return rows[i]; }, [&](size_t i) { return Longs::load(places + i); });
  }

  KD_NOINLINE void finish(const Query& query) {
    // Counting trusts a box that lies wholly inside, so a wrong box shows as a different count.
    if (found_ != room_) throw Miscount{};
    if (has_values_) {
      put_in_order();
    } else if (listing_->sorted) {
      sort_rows();
    }
    if (listing_->layout != Listing::kRow) return add_own_row(listing_->source->row(query.place));
    const size_t first = listing_->offsets[query.index], m = forest_.snapshot.geometry.m;
    if (needs_keys_) std::copy_n(keys_.data(), found_, listing_->distances + first);
    if (listing_->places) std::copy_n(places_.data(), found_, listing_->places + first);
    for (size_t i = 0; listing_->points && i < found_; ++i) {
      pacer_.step();
      forest_.read_own_point(places_[i], listing_->points + (first + i) * m);
    }
  }

 private:
  // Up to so many are ordered by a sorting network, which has no branch to mispredict.
  static constexpr size_t kMostRanked = 72;
  static constexpr size_t kSpare = 32;  // what the network and the vectors may read past the last

  KD_NOINLINE void make_room(u64 query) {
    const size_t first = listing_->offsets[query];
    room_ = listing_->offsets[query + 1] - first;
    rows_ = reinterpret_cast<u64*>(listing_->words) + first * words_for(listing_->layout);
    if (!has_values_) return;
    if (keys_.size() < room_ + kSpare) keys_.resize(room_ + kSpare), places_.resize(room_ + kSpare);
    // Queries come in the tree's order, so their answers lie all over the result.
    for (size_t at = 0; at < std::min(room_ + kLanes - 1, kMostRanked); at += kLanes) {
      __builtin_prefetch(rows_ + at, 1);
      if (listing_->distances) __builtin_prefetch(listing_->distances + first + at, 1);
      if (listing_->places) __builtin_prefetch(listing_->places + first + at, 1);
    }
  }

  KD_NOINLINE void keep_from_leaf(const Tile& tile) {
    const auto places_from = [&](size_t i) { return Longs::counting_from(tile.first_place + i); };
    keep(tile, [&](int i) { return rows_of_[tile.first_place + i]; }, places_from);
  }

  template <class RowOf, class PlacesFrom>
  KD_INLINE void keep(const Tile& tile, RowOf row_of, PlacesFrom places_from) {
    if (KD_UNLIKELY(found_ > room_)) throw Miscount{};
    size_t at = found_ - count_bits(tile.wanted);
    if (!has_values_) {
      for (u64 rest = tile.wanted; rest; rest &= rest - 1) rows_[at++] = row_of(lowest_bit(rest));
      return;
    }
    for (size_t first = 0; first < tile.count; first += kLanes) {
      const unsigned bits = tile.wanted >> first & 0xFF;
      u64 places[kLanes];
      places_from(first).store(places);
      if (needs_keys_) compress(tile.keys + first, bits, &keys_[at]);
      compress(places, bits, &places_[at]);
      at += count_bits(bits);
    }
  }

  void sort_rows() {
    std::sort(rows_, rows_ + found_, [&](u64 a, u64 b) {
      pacer_.step();
      return a < b;
    });
  }

  // Turns the keys into distances, finds the rows, and sorts all three if that is wanted.
  void put_in_order() {
    const bool is_ranked = listing_->sorted && needs_keys_ && found_ <= kMostRanked;
    if (is_ranked) rank();
    if (needs_keys_) scale_.to_distances(keys_.data(), found_);
    for (size_t i = 0; i < found_; ++i) rows_[i] = rows_of_[places_[i]];
    if (is_ranked) return finish_sorting(keys_.data(), rows_, places_.data(), found_);
    if (!listing_->sorted) return;
    neighbours_.resize(2 * found_);
    Neighbour* sorted = neighbours_.data() + found_;
    for (size_t i = 0; i < found_; ++i) neighbours_[i] = {keys_[i], rows_[i], places_[i]};
    sorter_.sort(neighbours_.data(), found_, sorted);
    for (size_t i = 0; i < found_; ++i) {
      keys_[i] = sorted[i].distance, rows_[i] = sorted[i].row, places_[i] = sorted[i].place;
    }
  }

  // Brings the keys and places nearly into order.
  void rank() {
    ranking_.clear(keys_[0] + keys_[found_ - 1]);
    ranking_.add(keys_.data(), 0, found_);
    double keys[kMostRanked];
    u64 places[kMostRanked];
    for (size_t i = 0; i < found_; ++i) {
      const size_t number = ranking_.number_at(i);
      keys[i] = keys_[number], places[i] = places_[number];
    }
    std::copy_n(keys, found_, keys_.data()), std::copy_n(places, found_, places_.data());
  }

  // From the last, as each takes more room than its row did.
  void add_own_row(u64 own) {
    for (size_t i = found_; i--;) {
      const u64 other = rows_[i];
      u64* words = rows_ + i * words_for(listing_->layout);
      if (listing_->layout == Listing::kPair) {
        words[0] = std::min(own, other), words[1] = std::max(own, other);
      } else {
        words[0] = own, words[1] = other, words[2] = bit_cast<u64>(keys_[i]);
      }
    }
  }

  const Forest& forest_;
  const RowNumbers rows_of_;
  const Scale scale_;
  const Listing* const listing_;
  const bool needs_keys_, has_values_;
  NeighbourSorter sorter_;
  Ranking ranking_{kMostRanked, kMostRanked};
  Pacer pacer_;
  double bound_ = 0;
  size_t found_ = 0, room_ = 0;
  u64* rows_ = nullptr;
  std::vector<double> keys_;
  std::vector<u64> places_;
  std::vector<Neighbour> neighbours_;
};

template <class Metric>
void answer_batch(const Forest& forest, const Metric& metric, const Space& space,
                  const Batch& batch, const Region& region, i64* counts, const Listing* listing,
                  Job& job) {
  const Scale scale(space);
  const bool only_later = region.kind == Region::kBallOfLaterPoints;
  batch.share(job, [&](Tasks& tasks) {
    HitCollector hits(forest, scale, listing, job);
    LeafReader leaves(LeafReader::kSweepBytes);
    const std::unique_ptr<Screen> screen = forest.new_screen(batch.first());
    Search<Metric, HitCollector> search(forest, metric, hits, leaves, job, screen.get());
    Pacer pacer(job);
    double radius = -1, bound = region.kind == Region::kBox ? 0 : -1;
    std::unique_ptr<Neighbourhood> around;
    if (region.radii && !region.radius_stride && Neighbourhood::suits(forest, space, batch)) {
      around = std::make_unique<Neighbourhood>(forest, space, batch, scale.limit(*region.radii),
                                               only_later, leaves, job);
    }
    const auto prepare = [&](u64 index) KD_INLINE_LAMBDA {
      __builtin_prefetch((listing ? listing->offsets : counts) + index);
    };
    const auto is_hidden = [&](u64 place) {
      const Tree& tree = forest.enter(segment_of(place));
      return forest.hiding.mask && forest.hiding.mask.hides(tree.clamped_row(position_of(place)));
    };
    batch.run(tasks, job, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
      pacer.step(4);
      if (listing && listing->offsets[query.index] == listing->offsets[query.index + 1]) return;
      if (only_later && !listing && is_hidden(query.place)) return;
      if (region.radii && region.radii[query.index * region.radius_stride] != radius) {
        radius = region.radii[query.index * region.radius_stride];
        bound = scale.limit(radius);
      }
      hits.start(query.index, bound);
      if (KD_UNLIKELY(screen)) search.screen_for(query.index);
      if (around && around->serves(query)) {
        around->offer_hits(query, [&](const Tile& tile, const u64* rows, const u64* places) {
          hits.offer(tile, rows, places);
        });
      } else {
        search.all_within(query.values, only_later ? query.place + 1 : 0, query.leaf);
      }
      listing ? hits.finish(query) : void(counts[query.index] = hits.found());
    });
    forest.effort.leaves_scanned += search.leaves_scanned;
  });
}

void answer(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
            i64* counts, const Listing* listing, Job& job) {
  if (region.kind == Region::kBox) {
    const BoxMetric metric(forest.dims(), region.pieces);
    return answer_batch(forest, metric, Space{}, batch, region, counts, listing, job);
  }
  with_metric(space, forest.dims(), [&](const auto& metric) {
    answer_batch(forest, metric, space, batch, region, counts, listing, job);
  });
}

}  // namespace

void count_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
                i64* counts, Job& job) {
  answer(forest, space, batch, region, counts, nullptr, job);
}

void list_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
               const Listing& listing, Job& job) {
  answer(forest, space, batch, region, nullptr, &listing, job);
}

size_t working_bytes_per_hit(bool with_values, bool sorted) {
  if (!with_values) return 0;
  // A key and a place; and to sort them, two neighbours and two buckets.
  return sizeof(double) + sizeof(u64) + (sorted ? 2 * sizeof(Neighbour) + 2 * sizeof(size_t) : 0);
}

}  // namespace kd
