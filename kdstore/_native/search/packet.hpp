// Eight nearby queries in two or three dimensions, searched as one with a lane each. They measure
// more points than each would alone, but share one traversal, and keep their best with no branch.
//
// Points are ranked by float keys, which decide nothing: the best are measured again exactly, and
// a query gets its answer here only with a proof that no other point could belong in it.
#pragma once

#include "search/batch.hpp"
#include "search/best.hpp"

namespace kd {

constexpr int kPacketSlots = 1024;  // for the points that one packet may hold

template <int Dims>
class Packet {
 public:
  static bool suits(const Goal& goal, const Batch& batch) {
    return goal.k <= kMostNeighbours && goal.approximation == 1 && goal.limit >= 0 &&
           !goal.forest.hiding.mask &&
           (batch.is_ordered() || (batch.is_stored() && batch.size() >= kLeastStored));
  }

  Packet(const Goal& goal, LeafReader& leaves, Screen* screen, Job& job);

  // Takes a query along, or passes it to alone(query). Answers go to deliver(query, found).
  template <class Deliver, class Alone>
  KD_INLINE void offer(const Query& query, Deliver deliver, Alone alone) {
    const bool is_beside =
        query.segment == queries_[0].segment && query.leaf / kLanes == queries_[0].leaf / kLanes;
    if (size_ && !is_beside) flush(deliver, alone);
    if (resting_) return --resting_, alone(query);
    // One by one: wider loads would wait for the stores that have just made it.
    Query& own = queries_[size_];
    own.index = query.index, own.segment = query.segment, own.leaf = query.leaf;
    own.place = query.place, own.overlays.overlays = query.overlays.overlays;
    own.overlays.query = read_once(&query.overlays.query);
    KD_UNROLLED(axis, Dims) points_[size_][axis] = query.values[axis];
    if (++size_ == kLanes) flush(deliver, alone);
  }

  template <class Deliver, class Alone>
  KD_NOINLINE void flush(Deliver deliver, Alone alone) {
    const unsigned answered = search();
    for (size_t lane = 0; lane < size_; ++lane) {
      const Found found = {distances_[lane], found_rows_[lane], places_[lane], counts_[lane]};
      answered >> lane & 1 ? deliver(queries_[lane], found) : alone(queries_[lane]);
    }
    size_ = 0;
  }

  u64 queries_answered = 0, leaves_scanned = 0;

 private:
  static constexpr int kSlots = kPacketSlots, kSlotMask = kSlots - 1;
  static constexpr size_t kMostNeighbours = 128 / kWordParts;  // a query alone is then as quick
  static constexpr size_t kLeastStored = 64;

  // Returns a bit for each query that it has answered.
  unsigned search();
  void start(const Tree& tree);
  void climb(const Tree& tree, u32 segment);
  void visit_entries(u32 number, unsigned lanes);
  void visit_children(const Tree& tree, u32 segment, int tier, u64 parent, unsigned lanes);
  template <class T, class Visit>
  void visit_in_reach(const T* boxes, unsigned lanes, Visit visit);
  void scan_leaf(const Tree& tree, u32 segment, u64 leaf, unsigned seekers);
  template <class T>
  u64 within_bounds(const T* columns, size_t stride, size_t count, unsigned seekers) const;
  template <class T>
  void copy_points(const T* columns, size_t stride, size_t count);
  u64 screen(u32 segment, u64 first, size_t count);
  template <bool ByLane>
  void rank(int count, u64 points);
  Lanes above_float_key(const Lanes& key) const;
  unsigned measure_best();
  void put_in_order(int lane, bool may_be_short);
  template <class T>
  bool lies_well_inside(const Tree& tree, int tier, u64 node) const;

  const Goal& goal_;
  const Forest& forest_;
  const RowNumbers rows_;
  const bool copies_rows_;  // which is quicker than unpacking each neighbour's
  LeafReader& leaves_;
  Screen* const screen_;
  const bool screens_by_lane_;
  Pacer pacer_;
  const double longest_;  // of the distances that are allowed

  // Queries that lie far apart or have many ties do better alone, so an account is kept, in points
  // measured. When it is overdrawn, the next queries go alone.
  const int worth_;  // of an answer
  int credit_ = 0, points_measured_ = 0;
  size_t resting_ = 0;

  size_t size_ = 0;
  Query queries_[kLanes] = {};
  double points_[kLanes][Dims];

  Lanes exact_[Dims], bounds_;
  double low_[Dims], high_[Dims], widest_bound_;  // of all the queries

  // Floats are offsets from `low_`, times `scale_`.
  double scale_, unit_;  // and the key of a float key of 1
  Singles local_[Dims];

  // Points that some query wanted, with the others of their leaves. Slot 0 stands for none.
  int slots_used_;
  bool is_overrun_;
  alignas(64) double coordinates_[Dims][kSlots];
  u64 slot_to_place_[kSlots / kLanes];  // what to add
  u64 slot_rows_[kSlots];               // if it copies them
  alignas(64) float offsets_[Dims][Tile::kPoints];

  // Where each query has its own operands: their line, and a bit for each copied point that fails.
  u64 lines_[kLanes];
  Words failing_[Tile::kPoints / 32];

  // Each is a float key's leading bits and a slot, in order down each lane. The last is a spare.
  Words best_[kMostNeighbours + 1];

  // The answers, by lane. Padded, so that the lanes fall in different sets of the cache.
  static constexpr size_t kLaneStride = kMostNeighbours + kLanes;
  size_t counts_[kLanes] = {};
  double distances_[kLanes][kLaneStride];
  u64 found_rows_[kLanes][kLaneStride], places_[kLanes][kLaneStride];
};

}  // namespace kd
