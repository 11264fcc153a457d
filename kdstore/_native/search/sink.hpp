// What becomes of the points that a search finds. A sink belongs to one thread, within one attempt.
#pragma once

#include <memory>

#include "search/batch.hpp"
#include "search/neighbour.hpp"
#include "search/scale.hpp"

namespace kd {

struct Tile;

// Takes each query's hits within a region, a tile at a time and in no particular order.
class HitSink {
 public:
  enum Needs { kCount, kPlaces, kKeys };  // the less, the more whole subtrees go unread

  explicit HitSink(Needs needs) : needs(needs) {}
  virtual ~HitSink() = default;

  const Needs needs;
  u64 enough = ~u64{0};           // a count at which the search may stop
  const i64* by_query = nullptr;  // what it will touch for each query, to fetch ahead

  // Returns whether to search for this one.
  virtual bool start(const Query&) { return true; }

  // Consecutive points; or ones that lie anywhere, with these rows and places.
  virtual void take(const Tile&) {}
  virtual void take(const Tile&, const u64*, const u64*) {}

  // The count is given only to a sink that needs no more.
  virtual void finish(const Query& query, u64 count) = 0;
  virtual void flush() {}
};

// Takes each query's neighbours, nearest first. A stored query is among its own.
class NeighbourSink {
 public:
  virtual ~NeighbourSink() = default;

  const i64* by_query = nullptr;  // as for a HitSink

  virtual void take(const Query& query, Found found) = 0;
  virtual void flush() {}
};

using NewHitSink = Callback<std::unique_ptr<HitSink>()>;
using NewNeighbourSink = Callback<std::unique_ptr<NeighbourSink>()>;

// Gives another sink each query's hits in order.
class InOrder : public HitSink {
 public:
  InOrder(std::unique_ptr<NeighbourSink> next, const Forest& forest, const Space& space, Job& job)
      : HitSink(kKeys), next_(std::move(next)), rows_of_(forest), scale_(space), sorter_(job) {}

  void take(const Tile& tile) override;
  void take(const Tile& tile, const u64* rows, const u64* places) override;
  void finish(const Query& query, u64 count) override;
  void flush() override { next_->flush(); }

 private:
  const std::unique_ptr<NeighbourSink> next_;
  const RowNumbers rows_of_;
  const Scale scale_;
  NeighbourSorter sorter_;
  std::vector<Neighbour> hits_, sorted_;
  std::vector<double> distances_;
  std::vector<u64> rows_, places_;
};

}  // namespace kd
