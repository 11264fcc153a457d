#include "search/neighbourhood.hpp"

#include "search/search.hpp"

namespace kd {
namespace {

// The least keys from a box, whose lows and then highs stand in the query's place.
template <bool Periodic>
class FromBox {
 public:
  static constexpr bool kIsFewFlatAxes = false;
  FromBox(const Space& space, int dims) : metric_(space, dims) {}
  int dims() const { return metric_.dims(); }

  template <class T>
  KD_INLINE Lanes point_keys(const double* box, const T* columns, size_t stride, double) const {
    return metric_.near_keys(box, box + dims(), Ends<T>{columns, columns, stride}, 0);
  }
  template <class T>
  KD_INLINE Lanes near_keys(const double* box, const double*, const T* boxes, double) const {
    return metric_.near_keys(box, box + dims(), boxes, 0);
  }
  template <class T>
  Lanes far_keys(const double*, const double*, const T*, double) const {
    return kInfinity;
  }

 private:
  Metric<SquaredNorm, 0, Periodic> metric_;
};

}  // namespace

class Neighbourhood::Gatherer {
 public:
  static constexpr bool kSeeksNearest = false;
  explicit Gatherer(Neighbourhood& list) : list_(list) {}

  double bound() const { return list_.count_ <= kMostPoints ? list_.bound_ : -1; }
  static constexpr bool needs_keys() { return true; }  // so that no node is taken unseen
  static constexpr bool only_counts() { return false; }
  void count(u64) {}

  KD_NOINLINE void offer(const Tile& tile) {
    if (list_.count_ > kMostPoints) return;
    const Tree& tree = list_.forest_.enter(segment_of(tile.first_place));
    const u64 position = position_of(tile.first_place);
    const Leaf leaf = tree.leaf_at(tree.leaf_holding(position));
    tree.with_coordinate_type([&](auto type) {
      const auto* columns =
          list_.leaves_.points<decltype(type)>(tree, leaf) + (position - leaf.begin);
      const size_t last_axis = tree.dims - 1;
      size_t at = list_.count_;
      for (u64 rest = tile.wanted; rest; rest &= rest - 1, ++at) {
        const int i = lowest_bit(rest);
        for (const size_t axis : {size_t{0}, size_t{1}, last_axis}) {
          list_.coordinates_[axis * kStride + at] = columns[axis * leaf.count + i];
        }
        list_.rows_[at] = tree.row(position + i), list_.places_[at] = tile.first_place + i;
      }
      list_.count_ = at;
    });
  }

 private:
  Neighbourhood& list_;
};

struct Neighbourhood::Searches {
  Searches(Neighbourhood& list, Job& job)
      : gatherer(list),
        flat(list.forest_, {list.space_, list.forest_.dims()}, gatherer, list.leaves_, job),
        periodic(list.forest_, {list.space_, list.forest_.dims()}, gatherer, list.leaves_, job) {}

  Gatherer gatherer;
  Search<FromBox<false>, Gatherer> flat;
  Search<FromBox<true>, Gatherer> periodic;
};

Neighbourhood::Neighbourhood(const Forest& forest, const Space& space, const Batch& batch,
                             double bound, bool only_later, LeafReader& leaves, Job& job)
    : forest_(forest),
      source_(batch.forest()),
      space_(space),
      bound_(bound),
      only_later_(only_later),
      leaves_(leaves),
      searches_(std::make_unique<Searches>(*this, job)) {}

Neighbourhood::~Neighbourhood() {
  forest_.effort.leaves_scanned +=
      searches_->flat.leaves_scanned + searches_->periodic.leaves_scanned;
}

void Neighbourhood::gather_round(const Query& query) {
  const Tree& tree = source_.enter(segment_ = query.segment);
  constexpr u64 kLeastSharing = 8;
  leaf_ = query.leaf, count_ = kMostPoints + 1;
  if (tree.count >> tree.depth < kLeastSharing) return;
  double box[2 * 3];
  tree.open_group(tree.leaf_tier, leaf_ / kLanes);
  tree.copy_box(tree.leaf_tier, leaf_, box);
  // Far enough from the edges, no hit is found the other way round, and plain gaps are the same.
  wraps_ = false;
  for (int axis = 0; space_.periods && axis < tree.dims; ++axis) {
    const double period = space_.periods[axis];
    const double room = std::min(box[axis], period - box[tree.dims + axis]) - 1e-9 * period;
    wraps_ |= period < kInfinity && !(room * std::abs(room) > bound_);
  }
  count_ = 0;
  const u64 first_place = only_later_ ? query.place : 0;
  wraps_ ? searches_->periodic.all_within(box, first_place, leaf_)
         : searches_->flat.all_within(box, first_place, leaf_);
  const u64 *listed = places_, *own = std::find(listed, listed + count_, query.place);
  own_begin_ = own_end_ = only_later_ ? own - listed : 0;
}

void Neighbourhood::offer_hits(const Query& query, Take take) {
  if (forest_.dims() == 2) {
    wraps_ ? measure<2, true>(query, take) : measure<2, false>(query, take);
  } else {
    wraps_ ? measure<3, true>(query, take) : measure<3, false>(query, take);
  }
}

template <int Dims, bool Periodic>
KD_INLINE void Neighbourhood::measure(const Query& query, Take take) {
  // Copies, which no store of a key can be taken to change.
  double point[Dims], periods[Dims];
  KD_UNROLLED(axis, Dims) {
    point[axis] = query.values[axis], periods[axis] = Periodic ? space_.periods[axis] : 0;
  }
  const Metric<SquaredNorm, Dims, Periodic> metric({2, periods}, Dims);
  while (only_later_ && own_end_ < count_ &&
         places_[own_end_] - places_[own_begin_] <= query.place - places_[own_begin_]) {
    ++own_end_;
  }
  const auto before = [](size_t end, size_t first) {
    return first_bits(end - std::min(end, first));
  };
  for (size_t first = own_begin_ ? 0 : own_end_; first < count_; first += Tile::kPoints) {
    Tile tile;
    tile.count = std::min(Tile::kPoints, count_ - first);
    tile.wanted = tile.measure(metric, point, coordinates_ + first, kStride, bound_) &
                  ~(before(own_end_, first) ^ before(own_begin_, first));
    take(tile, rows_ + first, places_ + first);
  }
}

}  // namespace kd
