// The collector that keeps the best k. It works on keys, with a bound wide enough to keep whatever
// could tie, and looks at reported distances and rows only to settle near-ties and at the end.
#pragma once

#include "base/buffer.hpp"
#include "search/forest.hpp"
#include "search/neighbour.hpp"
#include "search/ranking.hpp"
#include "search/tile.hpp"

namespace kd {

struct Goal {
  const Forest& forest;
  Scale scale;
  size_t k;
  double limit;          // the largest key allowed
  double approximation;  // 1 for exact answers
};

// What a search asks of any collector that seeks the nearest.
class Bounds {
 public:
  static constexpr bool kSeeksNearest = true;
  explicit Bounds(const Goal& goal) : goal_(goal), rows_(goal.forest) {}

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
  const RowNumbers rows_;
  double bound_, box_bound_, tie_key_;
};

// Lists every point that is within the bound when it is seen, and tightens the bound now and then.
// A heap would take a logarithm's worth of unpredictable branches for each.
class BestK : public Bounds {
 public:
  BestK(const Goal& goal, Job& job);

  KD_INLINE void reset() { reset_bounds(), count_ = ranked_ = 0, tighten_at_ = goal_.k; }
  KD_INLINE u64 tie_row() const { return tie_row_; }

  void offer(const Tile& tile);
  Found finish();

 private:
  bool is_crowded() const;
  bool looks_all_equal(const Tile& tile) const;
  u64 without_outranked(const Tile& tile);
  void offer_to_few(const Tile& tile, u64 wanted);
  void update_ranking();
  void thin();
  void drop_past_bound();
  void settle_ties();
  Found in_ranked_order(size_t count);
  Found sorted();

  const bool is_ranked_;  // or k is too large, and the bound comes from selecting the k-th
  const size_t crowd_;    // so many are thinned
  const size_t capacity_;
  Buffer<double> keys_;  // and as many again, to work in
  Buffer<u64> places_;   // and as many again for the answer's, and for its rows
  Buffer<Neighbour> neighbours_;
  NeighbourSorter sorter_;
  size_t count_ = 0, ranked_ = 0, tighten_at_ = 0;
  u64 tie_row_ = 0;
  Ranking ranking_;
};

}  // namespace kd
