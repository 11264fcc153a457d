#include "search/range.hpp"

#include "search/neighbourhood.hpp"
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

// Counts one query's hits, and hands them on if its sink needs more than that.
class HitCollector {
 public:
  static constexpr bool kSeeksNearest = false;

  explicit HitCollector(HitSink& sink) : sink_(sink), needs_(sink.needs), enough_(sink.enough) {}

  KD_INLINE double bound() const { return bound_; }
  KD_INLINE bool needs_keys() const { return needs_ == HitSink::kKeys; }
  KD_INLINE bool only_counts() const { return needs_ == HitSink::kCount; }
  u64 found() const { return found_; }

  KD_INLINE void start(double bound) { bound_ = bound, found_ = 0; }

  KD_INLINE void count(u64 more) {
    if (KD_UNLIKELY((found_ += more) >= enough_)) bound_ = -1;
  }

  template <class... Where>
  KD_INLINE void offer(const Tile& tile, Where... where) {
    only_counts() ? count(count_bits(tile.wanted)) : sink_.take(tile, where...);
  }

 private:
  HitSink& sink_;
  const HitSink::Needs needs_;
  const u64 enough_;
  double bound_ = 0;
  u64 found_ = 0;
};

template <class Metric>
void answer_batch(const Forest& forest, const Metric& metric, const Space& space,
                  const Batch& batch, const Region& region, NewHitSink new_sink, Job& job) {
  const Scale scale(space);
  const bool only_later = region.kind == Region::kBallOfLaterPoints;
  batch.share(job, [&](Tasks& tasks) {
    const std::unique_ptr<HitSink> sink = new_sink();
    const std::unique_ptr<Screen> screen = forest.new_screen(batch.first());
    HitCollector hits(*sink);
    LeafReader leaves(LeafReader::kSweepBytes);
    Search<Metric, HitCollector> search(forest, metric, hits, leaves, job, screen.get());
    Pacer pacer(job);
    double radius = -1, bound = region.kind == Region::kBox ? 0 : -1;
    if (region.radii) bound = scale.limit(radius = *region.radii);
    std::unique_ptr<Neighbourhood> around;
    const bool is_each_apart = region.radius_stride || screen;
    if (region.radii && !is_each_apart && Neighbourhood::suits(forest, space, batch)) {
      around =
          std::make_unique<Neighbourhood>(forest, space, batch, bound, only_later, leaves, job);
    }
    const auto prepare = [by_query = sink->by_query](u64 index) KD_INLINE_LAMBDA {
      if (by_query) __builtin_prefetch(by_query + index);
    };
    const Mask mask = only_later ? forest.hiding.mask : Mask{};
    batch.run(tasks, job, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
      pacer.step(4);
      if (KD_UNLIKELY(mask) && mask.hides(line_of(forest, query))) return;
      if (!sink->start(query)) return;
      if (is_each_apart) {
        const u64 line = line_of(batch.forest(), query);
        if (screen) search.screen_for(line);
        if (region.radii && region.radius_of(line) != radius)
          bound = scale.limit(radius = region.radius_of(line));
      }
      hits.start(bound);
      if (around && around->serves(query)) {
        around->offer_hits(query, [&](const Tile& tile, const u64* rows, const u64* places) {
          hits.offer(tile, rows, places);
        });
      } else {
        search.all_within(query.values, only_later ? query.place + 1 : 0, query.leaf);
      }
      sink->finish(query, hits.found());
    });
    sink->flush();
    forest.effort.leaves_scanned += search.leaves_scanned;
  });
}

}  // namespace

void find_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
               NewHitSink new_sink, Job& job) {
  if (region.kind == Region::kBox) {
    const BoxMetric metric(forest.dims(), region.pieces);
    return answer_batch(forest, metric, Space{}, batch, region, new_sink, job);
  }
  with_metric(space, forest.dims(), [&](const auto& metric) {
    answer_batch(forest, metric, space, batch, region, new_sink, job);
  });
}

}  // namespace kd
