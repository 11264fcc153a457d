// Everything within a radius or a box.
#include "search/neighbour.hpp"
#include "search/queries.hpp"
#include "search/search.hpp"

namespace kd {
namespace {

// A box query as a metric: the key is 0 inside and infinite outside.
class BoxMetric {
 public:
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

// Counts or lists one query's hits.
class Hits {
 public:
  static constexpr bool kSeeksNearest = false;

  Hits(const Tree& tree, const Scale& scale, const RangeRequest& request, bool pairs, Job& job)
      : tree_(tree), scale_(scale), request_(request), pairs_(pairs), sorter_(job), pacer_(job) {}

  KD_INLINE double bound() const { return bound_; }
  KD_INLINE bool takes_subtrees() const { return !request_.distances; }

  KD_NOINLINE void start(u64 query, double bound) {
    bound_ = bound;
    first_position_ = pairs_ ? query + 1 : 0;
    found_ = 0;
    if (!request_.counts) room_ = request_.offsets[query + 1] - request_.offsets[query];
    if (keys_.size() < room_ + kLanes && request_.distances) keys_.resize(room_ + kLanes);
    if (!request_.counts) rows_ = request_.rows + request_.offsets[query] * (pairs_ ? 2 : 1);
  }

  KD_INLINE void offer(const Tile& tile) {
    u64 wanted = tile.wanted;
    if (first_position_ > tile.first_position) {
      wanted &= ~first_bits(first_position_ - tile.first_position);
    }
    size_t at = found_;
    if (!make_room(count_bits(wanted))) return;
    for (; wanted; wanted &= wanted - 1, ++at) {
      const int i = lowest_bit(wanted);
      rows_[at] = tree_.row(tile.first_position + i);
      if (request_.distances) keys_[at] = tile.keys[i];
    }
  }

  KD_NOINLINE void take(u64 leaf, u64 end_leaf) {
    u64 position = std::max(first_position_, tree_.leaf_start(leaf));
    if (request_.counts && !request_.hidden) {
      found_ += tree_.leaf_start(end_leaf) - position;
      return;
    }
    for (; leaf < end_leaf; ++leaf) {
      pacer_.step();
      tree_.open_leaf(leaf);
      for (const u64 end = tree_.leaf_start(leaf + 1); position < end; ++position) {
        const u64 row = tree_.clamped_row(position);
        if (request_.hidden && request_.hidden[row]) continue;
        if (make_room(1)) rows_[found_ - 1] = row;
      }
    }
  }

  KD_NOINLINE void finish(u64 query) {
    if (request_.counts) {
      request_.counts[query] = found_;
      return;
    }
    if (found_ != room_) miscounted();
    if (pairs_) {
      const i64 own = tree_.row(query);
      for (size_t i = found_; i--;) {
        const i64 other = rows_[i];
        rows_[2 * i] = std::min(own, other);
        rows_[2 * i + 1] = std::max(own, other);
      }
    } else if (request_.distances) {
      write_distances(request_.distances + request_.offsets[query]);
    } else if (request_.sorted) {
      std::sort(rows_, rows_ + found_, [&](i64 a, i64 b) {
        pacer_.step();
        return a < b;
      });
    }
  }

 private:
  // Counting trusts a box that lies wholly inside, so a wrong box shows as a different count.
  [[noreturn]] void miscounted() const { tree_.blocks.fail("a box does not enclose its points"); }

  // Counts more hits, and says whether they are to be written.
  KD_INLINE bool make_room(size_t more) {
    found_ += more;
    if (request_.counts) return false;
    if (KD_UNLIKELY(found_ > room_)) miscounted();
    return true;
  }

  void write_distances(double* out) {
    scale_.to_distances(keys_.data(), found_);
    if (!request_.sorted) {
      std::copy_n(keys_.data(), found_, out);
      return;
    }
    neighbours_.resize(2 * found_);
    Neighbour* sorted = neighbours_.data() + found_;
    for (size_t i = 0; i < found_; ++i) neighbours_[i] = {keys_[i], u64(rows_[i]), 0};
    sorter_.sort(neighbours_.data(), found_, sorted);
    for (size_t i = 0; i < found_; ++i) out[i] = sorted[i].distance, rows_[i] = sorted[i].row;
  }

  const Tree& tree_;
  const Scale scale_;
  const RangeRequest request_;
  const bool pairs_;
  NeighbourSorter sorter_;
  Pacer pacer_;
  double bound_ = 0;
  u64 first_position_ = 0;
  size_t found_ = 0, room_ = 0;
  i64* rows_ = nullptr;
  std::vector<double> keys_;
  std::vector<Neighbour> neighbours_;
};

template <class Metric>
void answer_batch(const Tree& tree, const Metric& metric, const Scale& scale, Queries queries,
                  const double* radii, size_t radius_stride, const RangeRequest& request,
                  Job& job) {
  const bool pairs = !queries.values;
  const Batch batch(tree, queries, job);
  tree.with_coordinate_type([&](auto type) {
    job.run(batch.task_count(), [&](Tasks& tasks) {
      Hits hits(tree, scale, request, pairs, job);
      Search<decltype(type), Metric, Hits> search(tree, metric, request.hidden, hits, job);
      Pacer pacer(job);
      double radius = -1, bound = -1;
      const auto prepare = [&](u64 index) KD_INLINE_LAMBDA {
        __builtin_prefetch(request.counts ? request.counts + index : request.offsets + index);
      };
      batch.run(tasks, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
        pacer.step();
        if (radii[query.index * radius_stride] != radius) {
          radius = radii[query.index * radius_stride];
          bound = scale.limit(radius);
        }
        hits.start(query.index, bound);
        if (!(pairs && request.hidden && request.hidden[tree.clamped_row(query.index)])) {
          search.from_root(query.values, pairs ? query.home : 0);
        }
        hits.finish(query.index);
      });
    });
  });
}

}  // namespace

void find_within_radius(const Tree& tree, const Space& space, Queries queries, const double* radii,
                        size_t radius_stride, const RangeRequest& request, Job& job) {
  with_metric(space, tree.dims, [&](const auto& metric) {
    answer_batch(tree, metric, Scale(space), queries, radii, radius_stride, request, job);
  });
}

void find_within_box(const Tree& tree, Queries queries, int pieces, const RangeRequest& request,
                     Job& job) {
  const double radius = 0;
  answer_batch(tree, BoxMetric(tree.dims, pieces), Scale(Space{}), queries, &radius, 0, request,
               job);
}

}  // namespace kd
