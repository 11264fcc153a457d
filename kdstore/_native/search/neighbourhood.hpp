// Leaf against leaf, for a radius round stored points in two or three dimensions. All that lies
// within reach of one leaf is gathered once, and each of its points then measures just that list.
#pragma once

#include <memory>

#include "search/batch.hpp"
#include "search/tile.hpp"

namespace kd {

class Neighbourhood {
 public:
  static bool suits(const Forest& forest, const Space& space, const Batch& batch) {
    // In a denser forest, a leaf's box would hold far more than its points find.
    constexpr size_t kLeastQueries = 256, kMostPointsForEach = 4;
    return batch.is_stored() && batch.size() >= kLeastQueries && space.uses_squares() &&
           forest.snapshot.live_count() <= kMostPointsForEach * batch.size() &&
           (forest.dims() == 2 || forest.dims() == 3);
  }

  // With `only_later`, the batch is of the forest's own points, and each pair comes once.
  Neighbourhood(const Forest& forest, const Space& space, const Batch& batch, double bound,
                bool only_later, LeafReader& leaves, Job& job);
  ~Neighbourhood();

  // False if that query's leaf is small, or too much lies round it. Within a leaf, queries must
  // come in order.
  KD_INLINE bool serves(const Query& query) {
    if (query.leaf != leaf_ || query.segment != segment_) gather_round(query);
    return count_ <= kMostPoints;
  }

  // Gets tiles whose points have these rows and places.
  using Take = Callback<void(const Tile&, const u64*, const u64*)>;
  void offer_hits(const Query& query, Take take);

 private:
  // With more, a search of its own would count whole nodes and skip others.
  static constexpr size_t kMostPoints = 1024, kStride = kMostPoints + Tile::kPoints;

  struct Searches;
  class Gatherer;

  void gather_round(const Query& query);
  template <int Dims, bool Periodic>
  void measure(const Query& query, Take take);

  const Forest &forest_, &source_;
  const Space space_;
  const double bound_;
  const bool only_later_;
  LeafReader& leaves_;
  std::unique_ptr<Searches> searches_;

  u32 segment_ = kNoSegment;
  u64 leaf_ = kNoLeaf;
  bool wraps_ = false;
  size_t count_ = 0;
  // The leaf's own points up to the query, which are not later.
  size_t own_begin_ = 0, own_end_ = 0;
  alignas(64) double coordinates_[3 * kStride] = {};
  u64 rows_[kStride], places_[kStride];
};

}  // namespace kd
