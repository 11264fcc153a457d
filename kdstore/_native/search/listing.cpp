#include "search/listing.hpp"

#include "base/compress.hpp"
#include "base/longs.hpp"
#include "search/ranking.hpp"
#include "search/tile.hpp"

namespace kd {
namespace {

class Counter : public HitSink {
 public:
  explicit Counter(i64* counts) : HitSink(kCount), counts_(counts) { by_query = counts; }
  void finish(const Query& query, u64 count) override { counts_[query.index] = count; }

 private:
  i64* const counts_;
};

class Lister : public HitSink {
 public:
  Lister(const Forest& forest, const Space& space, const Listing& listing, Job& job)
      : HitSink(listing.distances || listing.layout == Listing::kEntry ? kKeys : kPlaces),
        forest_(forest),
        rows_of_(forest),
        scale_(space),
        listing_(listing),
        needs_keys_(needs == kKeys),
        has_values_(needs_keys_ || listing.points || listing.places),
        sorter_(job),
        pacer_(job) {
    by_query = listing.offsets;
  }

  bool start(const Query& query) override {
    if (listing_.offsets[query.index] == listing_.offsets[query.index + 1]) return false;
    return found_ = 0, make_room(query.index), true;
  }

  void take(const Tile& tile) override {
    const auto places_from = [&](size_t i) { return Longs::counting_from(tile.first_place + i); };
    keep(tile, [&](int i) { return rows_of_[tile.first_place + i]; }, places_from);
  }

  void take(const Tile& tile, const u64* rows, const u64* places) override {
    keep(tile, [&](int i) { return rows[i]; }, [&](size_t i) { return Longs::load(places + i); });
  }

  void finish(const Query& query, u64) override {
    // Counting trusts a box that lies wholly inside, so a wrong box shows as a different count.
    if (found_ != room_) throw Miscount{};
    if (has_values_) {
      put_in_order();
    } else if (listing_.sorted) {
      sort_rows();
    }
    if (listing_.layout != Listing::kRow) return add_own_row(listing_.source->row(query.place));
    const size_t first = listing_.offsets[query.index], m = forest_.snapshot.geometry.m;
    if (needs_keys_) std::copy_n(keys_.data(), found_, listing_.distances + first);
    if (listing_.places) std::copy_n(places_.data(), found_, listing_.places + first);
    for (size_t i = 0; listing_.points && i < found_; ++i) {
      pacer_.step();
      forest_.read_own_point(places_[i], listing_.points + (first + i) * m);
    }
  }

 private:
  // Up to so many are ordered by a sorting network, which has no branch to mispredict.
  static constexpr size_t kMostRanked = 72;
  static constexpr size_t kSpare = 32;  // what the network and the vectors may read past the last

  void make_room(u64 query) {
    const size_t first = listing_.offsets[query];
    room_ = listing_.offsets[query + 1] - first;
    rows_ = reinterpret_cast<u64*>(listing_.words) + first * words_for(listing_.layout);
    if (!has_values_) return;
    if (keys_.size() < room_ + kSpare) keys_.resize(room_ + kSpare), places_.resize(room_ + kSpare);
    // Queries come in the tree's order, so their answers lie all over the result.
    for (size_t at = 0; at < std::min(room_ + kLanes - 1, kMostRanked); at += kLanes) {
      __builtin_prefetch(rows_ + at, 1);
      if (listing_.distances) __builtin_prefetch(listing_.distances + first + at, 1);
      if (listing_.places) __builtin_prefetch(listing_.places + first + at, 1);
    }
  }

  template <class RowOf, class PlacesFrom>
  KD_INLINE void keep(const Tile& tile, RowOf row_of, PlacesFrom places_from) {
    size_t at = found_;
    if (KD_UNLIKELY((found_ += count_bits(tile.wanted)) > room_)) throw Miscount{};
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
    const bool is_ranked = listing_.sorted && needs_keys_ && found_ <= kMostRanked;
    if (is_ranked) rank();
    if (needs_keys_) to_distances(keys_.data(), found_, scale_);
    for (size_t i = 0; i < found_; ++i) rows_[i] = rows_of_[places_[i]];
    if (is_ranked) return finish_sorting(keys_.data(), rows_, places_.data(), found_);
    if (!listing_.sorted) return;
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
      u64* words = rows_ + i * words_for(listing_.layout);
      if (listing_.layout == Listing::kPair) {
        words[0] = std::min(own, other), words[1] = std::max(own, other);
      } else {
        words[0] = own, words[1] = other, words[2] = bit_cast<u64>(keys_[i]);
      }
    }
  }

  const Forest& forest_;
  const RowNumbers rows_of_;
  const Scale scale_;
  const Listing& listing_;
  const bool needs_keys_, has_values_;
  NeighbourSorter sorter_;
  Ranking ranking_{kMostRanked, kMostRanked};
  Pacer pacer_;
  size_t found_ = 0, room_ = 0;
  u64* rows_ = nullptr;
  std::vector<double> keys_;
  std::vector<u64> places_;
  std::vector<Neighbour> neighbours_;
};

}  // namespace

void count_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
                i64* counts, Job& job) {
  const auto counter = [&]() -> std::unique_ptr<HitSink> {
    return std::make_unique<Counter>(counts);
  };
  find_hits(forest, space, batch, region, counter, job);
}

void list_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
               const Listing& listing, Job& job) {
  const auto lister = [&]() -> std::unique_ptr<HitSink> {
    return std::make_unique<Lister>(forest, space, listing, job);
  };
  find_hits(forest, space, batch, region, lister, job);
}

size_t working_bytes_per_hit(bool with_values, bool sorted) {
  if (!with_values) return 0;
  // A key and a place; and to sort them, two neighbours and two buckets.
  return sizeof(double) + sizeof(u64) + (sorted ? 2 * sizeof(Neighbour) + 2 * sizeof(size_t) : 0);
}

}  // namespace kd
