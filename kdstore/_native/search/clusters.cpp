#include "search/clusters.hpp"

#include "base/ranked_bits.hpp"
#include "search/nearest.hpp"
#include "search/range.hpp"

namespace kd {
namespace {

class CoreFlagger : public HitSink {
 public:
  CoreFlagger(const Numbering& numbering, u64 least, u64* bits)
      : HitSink(kCount), numbering_(numbering), bits_(bits) {
    enough = least;
  }

  void finish(const Query& query, u64 count) override {
    const u64 number = numbering_.of(query.place);
    if (count >= enough)
      __atomic_fetch_or(bits_ + number / 64, u64{1} << number % 64, __ATOMIC_RELAXED);
  }

 private:
  const Numbering& numbering_;
  u64* const bits_;
};

// A point that is not a core joins the nearest that is. Noise stays in a set of its own.
class BorderAttacher : public NeighbourSink {
 public:
  BorderAttacher(const Numbering& numbering, DisjointSets& sets)
      : numbering_(numbering), sets_(sets) {}

  void take(const Query& query, Found found) override {
    sets_.put(numbering_.of(query.place),
              numbering_.of(found.count ? found.places[0] : query.place));
  }

 private:
  const Numbering& numbering_;
  DisjointSets& sets_;
};

// Keeps a note about each finished set, in the cell that its root no longer needs. A note only
// rises: from the root's own number, through a count of members, to the complement of a row.
class SetNotes {
 public:
  SetNotes(Buffer<u64> parents, bool is_shared)
      : cells_(std::move(parents)), is_shared_(is_shared) {}

  KD_INLINE void count_up_to(u64 most, u64 member) {
    u64& cell = root_cell(member);
    for (u64 note = load(cell); note < kCounted + most;) {
      if (replace(cell, note, std::max(note, kCounted) + 1)) return;
    }
  }

  // Keeps the row if it is the lowest so far of a large enough set. `kept` has each set's.
  KD_INLINE void offer_row(u64 member, u64 row, u64 least_size, RankedBits& kept) {
    u64& cell = root_cell(member);
    u64 note = load(cell);
    if (least_size > 1 && note < kCounted + least_size) return;
    do {
      if (~note <= row) return;
    } while (!replace(cell, note, ~row));
    if (~note < kRowsEnd) kept.flip(~note, is_shared_);
    kept.flip(row, is_shared_);
  }

  // It is above every row if none was kept.
  KD_INLINE u64 lowest_row(u64 member) { return ~load(root_cell(member)); }

 private:
  static constexpr u64 kCounted = u64{1} << 63, kRowsEnd = u64{1} << 48;

  static u64 load(const u64& cell) { return __atomic_load_n(&cell, __ATOMIC_RELAXED); }

  // Fails, and gives the cell's present value, if another thread has changed it.
  KD_INLINE bool replace(u64& cell, u64& known, u64 value) const {
    if (!is_shared_) return cell = value, true;
    return __atomic_compare_exchange_n(&cell, &known, value, true, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
  }

  KD_INLINE u64& root_cell(u64 member) {
    u64 root = member;
    for (u64 up; (up = load(cells_[root])) != root && up < kCounted;) root = up;
    if (root != member) __atomic_store_n(&cells_[member], root, __ATOMIC_RELAXED);
    return cells_[root];
  }

  const Buffer<u64> cells_;
  const bool is_shared_;
};

}  // namespace

Clustering::Clustering(const Forest& forest, const Space& space, double radius,
                       Footprint& footprint)
    : forest_(forest),
      space_(space),
      radius_(radius),
      footprint_(footprint),
      numbering_(forest),
      sets_(numbering_.size()) {}

std::unique_ptr<Snapshot> Clustering::flagged(bool as_core, Job& job) const {
  const auto hide = [&](u32 segment, u64 first, u64 end, u64* dead) {
    const u64* bits = &is_core_[(numbering_.start_of(segment) + first) / 64];
    for (size_t i = 0; first + 64 * i < end; ++i) dead[i] |= as_core ? ~bits[i] : bits[i];
  };
  return forest_.snapshot.with_only({}, hide, footprint_, job);
}

void Clustering::find_cores(u64 least_samples, Job& job) {
  if (least_samples <= 1) return;
  is_core_ = Buffer<u64>::of_zeros(numbering_.size() / 64 + 2);
  flag_crowded(forest_, space_, radius_, least_samples, numbering_, is_core_.get(), job);
  {
    const std::unique_ptr<Snapshot> undecided = flagged(false, job);
    const Forest source = forest_of(*undecided);
    const auto flagger = [&]() -> std::unique_ptr<HitSink> {
      return std::make_unique<CoreFlagger>(numbering_, least_samples, is_core_.get());
    };
    if (undecided->live_count()) {
      find_hits(forest_, space_, Batch(source), {Region::kBall, &radius_, 0, 0}, flagger, job);
    }
  }
  cores_ = flagged(true, job);
}

void Clustering::link_cores(Job& job) {
  link_points(forest_of(cores_ ? *cores_ : forest_.snapshot), space_, radius_, numbering_, sets_,
              job);
}

void Clustering::attach_borders(Job& job) {
  if (!cores() || cores() == forest_.snapshot.live_count()) return;
  const std::unique_ptr<Snapshot> others = flagged(false, job);
  const auto attacher = [&]() -> std::unique_ptr<NeighbourSink> {
    return std::make_unique<BorderAttacher>(numbering_, sets_);
  };
  // The one neighbour that a stored query has room for, in place of itself.
  find_nearest(forest_of(*cores_), space_, Batch(forest_of(*others)), 0, radius_, attacher, job);
}

// Calls visit(number, row) for each live point, in leaf order, where a set's points lie together.
// It prefetches the rows' `labels`, if any are given.
template <class Visit>
void Clustering::for_each_point(const i64* labels, Job& job, Visit visit) const {
  constexpr size_t kStep = 1 << 10, kAhead = 16;
  for (u32 segment = 0; segment < forest_.snapshot.size(); ++segment) {
    const Tree& tree = forest_.enter(segment);
    const u64 start = numbering_.start_of(segment);
    job.for_each_slice(tree.count, 32 * kStep, [&](size_t first, size_t end) {
      for (u64 rows[kStep]; first < end; first += kStep) {
        const size_t count = std::min(kStep, end - first);
        tree.read_rows(first, count, rows);
        for (size_t i = 0; i < count; ++i) {
          if (labels && i + kAhead < count) __builtin_prefetch(labels + rows[i + kAhead], 1);
          if (tree.is_live(first + i)) visit(start + first + i, rows[i]);
        }
      }
    });
  }
}

// A cluster's number is the rank of its lowest core row among those of all the clusters.
void Clustering::write_labels(u64 least_size, i64* labels, Job& job) {
  const u64 n = forest_.snapshot.n;
  job.for_each_slice(n, 1 << 18,
                     [&](size_t row, size_t end) { std::fill(labels + row, labels + end, -1); });
  if (!cores() || least_size > n) return;
  const bool is_shared = job.workers() > 1;
  SetNotes notes(sets_.release(), is_shared);
  if (least_size > 1) {
    for_each_point(nullptr, job, [&](u64 number, u64) { notes.count_up_to(least_size, number); });
  }
  RankedBits lowest_rows(n);
  for_each_point(nullptr, job, [&](u64 number, u64 row) {
    if (is_core(number)) notes.offer_row(number, row, least_size, lowest_rows);
  });
  lowest_rows.count();
  for_each_point(labels, job, [&](u64 number, u64 row) {
    const u64 lowest = notes.lowest_row(number);
    labels[row] = lowest < n ? lowest_rows.rank(lowest) : -1;
  });
}

}  // namespace kd
