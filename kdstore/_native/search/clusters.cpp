#include "search/clusters.hpp"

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

// The labels first hold each row's set, and the sets' own memory then holds their sizes and
// numbers.
void Clustering::write_labels(u64 least_size, i64* labels, Job& job) {
  constexpr size_t kStep = 1 << 10, kAhead = 16;
  const u64 n = forest_.snapshot.n;
  const auto for_each_row = [&](auto visit) {
    for (u64 first = 0; first < n; first += 64 * kStep, job.poll()) {
      for (u64 row = first, end = std::min<u64>(n, first + 64 * kStep); row < end; ++row)
        visit(row);
    }
  };
  const auto as_border = [](i64 set) { return -2 - set; };  // which is its own inverse
  for_each_row([&](u64 row) { labels[row] = -1; });
  if (!cores()) return;
  for (u32 segment = 0; segment < forest_.snapshot.size(); ++segment) {
    const Tree& tree = forest_.enter(segment);
    job.for_each_slice(tree.count, 64 * kStep, [&](size_t first, size_t end) {
      for (u64 rows[kStep]; first < end; first += kStep) {
        const size_t count = std::min(kStep, end - first);
        tree.read_rows(first, count, rows);
        for (size_t i = 0; i < count; ++i) {
          if (i + kAhead < count) __builtin_prefetch(labels + rows[i + kAhead], 1);
          if (!tree.is_live(first + i)) continue;
          const u64 number = numbering_.start_of(segment) + first + i, set = sets_.find(number);
          labels[rows[i]] = is_core(number) ? set : set == number ? -1 : as_border(set);
        }
      }
    });
  }
  const Buffer<u64> states = sets_.release();
  job.for_each_slice(numbering_.size(), 1 << 20, [&](size_t first, size_t end) {
    std::fill(&states[first], &states[end - 1] + 1, 0);
  });
  if (least_size > 1) {
    for_each_row([&](u64 row) {
      if (labels[row] != -1) ++states[labels[row] < 0 ? as_border(labels[row]) : labels[row]];
    });
  }
  // A numbered set holds the complement of its number, and so is negative.
  i64 next = 0;
  const auto label_of = [&](u64 set) { return std::max<i64>(-1, ~states[set]); };
  for_each_row([&](u64 row) {
    if (row + kAhead < n) __builtin_prefetch(&states[std::max<i64>(0, labels[row + kAhead])], 1);
    if (labels[row] < 0) return;
    u64& state = states[labels[row]];
    const bool is_new = i64(state) >= (least_size > 1 ? i64(least_size) : 0);
    state = is_new ? ~next : state, next += is_new;
    labels[row] = label_of(labels[row]);
  });
  if (cores() == forest_.snapshot.live_count()) return;
  for_each_row([&](u64 row) {
    if (labels[row] < -1) labels[row] = label_of(as_border(labels[row]));
  });
}

}  // namespace kd
