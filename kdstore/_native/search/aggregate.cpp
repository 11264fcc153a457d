#include "search/aggregate.hpp"

#include "base/exact_sum.hpp"
#include "search/nearest.hpp"
#include "search/tile.hpp"

namespace kd {
namespace {

// Stored numbers as doubles, read a block at a time.
class SlotValues {
 public:
  struct Block {
    alignas(64) double values[kBlockSlots + kLanes];  // NaN in a gap
    BlockBits present;
    // Adding and subtracting it cuts each value in two, and up to 64 of either part then add up
    // exactly in any order. It is 0 if the values lie too far apart for that.
    double splitter;
  };

  SlotValues(const Forest& forest, const KeySource& source, size_t queries)
      : forest_(forest), source_(source), keys_(source, 1), blocks_(blocks_for(queries, 256)) {}

  KD_INLINE const Block& block_of(u64 place) {
    return blocks_.get(segment_of(place), position_of(place) / kBlockSlots,
                       [&](Block& block) { read(place, block); });
  }
  KD_INLINE double operator[](u64 place) { return block_of(place).values[place % kBlockSlots]; }

 private:
  KD_NOINLINE void read(u64 place, Block& out) {
    const Holder holder = forest_.holder(segment_of(place));
    const u64 number = position_of(place) / kBlockSlots;
    const size_t count = std::min<u64>(kBlockSlots, holder.slots - number * kBlockSlots);
    const SlotKeys::Block& keys = keys_.block(holder, number);
    const Column* column = source_.columns ? &source_.columns->opened(holder.number) : nullptr;
    std::fill(out.values + count, std::end(out.values), 0);
    column ? to_doubles(column->kind, column->width, keys.keys, count, out.values)
           : to_doubles(ValueKind::kFloat, 8, keys.keys, count, out.values);
    out.present = ~keys.gaps;
    for (size_t i = 0; keys.gaps && i < count; ++i) {
      if (keys.gaps >> i & 1) out.values[i] = std::nan("");
    }
    out.splitter = splitter_of(out.values);
  }

  static double splitter_of(const double* values) {
    const auto present = [&](size_t at) {
      const Lanes some = Lanes::load(values + at);
      return choose(some <= kInfinity, some, 0.0);
    };
    Lanes largest = 0x1p-900;
    for (size_t at = 0; at < kBlockSlots; at += kLanes) largest = max(largest, abs(present(at)));
    if (greatest(largest) > 0x1p900) return 0;
    const double power_of_two =
        bit_cast<double>(bit_cast<u64>(greatest(largest)) & ~first_bits(52));
    const double first = power_of_two * 0x1.8p8, second = first * 0x1p-45;
    unsigned inexact = 0;
    for (size_t at = 0; at < kBlockSlots; at += kLanes) {
      const Lanes rest = present(at) - ((present(at) + first) - first);
      inexact |= 0.0 < abs(rest - ((rest + second) - second));
    }
    return inexact ? 0 : first;
  }

  const Forest& forest_;
  const KeySource& source_;
  SlotKeys keys_;
  BlockCache<Block> blocks_;
};

// One query's sum, mean, least or greatest so far.
class Total {
 public:
  explicit Total(const Aggregate& wanted)
      : wanted_(wanted), adds_(wanted.how <= Aggregate::kMean) {}

  KD_INLINE void add(double value) {
    if (value != value) return;
    ++count_;
    adds_ ? sum_.add(value) : void(least_ = std::min(least_, value * sign()));
  }

  // Those of up to 64 of a block's values that have a bit.
  KD_INLINE void add(const SlotValues::Block& block, size_t first, u64 bits) {
    constexpr int kLeastInLanes = 4;
    const double* values = block.values + first;
    bits &= u64(block.present >> first);
    if (count_bits(bits) < kLeastInLanes || (adds_ && !block.splitter)) {
      for (; bits; bits &= bits - 1) add(values[lowest_bit(bits)]);
      return;
    }
    count_ += count_bits(bits);
    Lanes leading = 0.0, rest = 0.0, lowest = kInfinity;
    for (; bits; bits >>= kLanes, values += kLanes) {
      if (!adds_) {
        lowest = min(lowest, choose(bits & 0xFF, Lanes::load(values) * sign(), kInfinity));
        continue;
      }
      const Lanes some = choose(bits & 0xFF, Lanes::load(values), 0.0);
      const Lanes own = (some + block.splitter) - block.splitter;
      leading = leading + own, rest = rest + (some - own);
    }
    adds_ ? (sum_.add(sum(leading)), sum_.add(sum(rest)))
          : void(least_ = std::min(least_, least(lowest)));
  }

  // Returns it, and starts again.
  double take() {
    const u64 count = std::exchange(count_, 0);
    if (!count) return wanted_.of_nothing();
    if (adds_) return sum_.take(wanted_.how == Aggregate::kMean ? count : 1);
    return std::exchange(least_, kInfinity) * sign() + 0.0;
  }

 private:
  double sign() const { return wanted_.how == Aggregate::kGreatest ? -1 : 1; }

  const Aggregate& wanted_;
  const bool adds_;
  ExactSum sum_;
  double least_ = kInfinity;
  u64 count_ = 0;
};

// What the two sinks share.
struct Totals {
  Totals(const Forest& forest, const Batch& batch, const Aggregate& wanted, double* out)
      : source(batch.forest()), wanted(wanted), out(out), total(wanted) {
    if (wanted.values) values.emplace(forest, *wanted.values, batch.size());
  }

  const Forest& source;
  const Aggregate& wanted;
  double* const out;
  Total total;
  std::optional<SlotValues> values;
};

class HitTotals : public HitSink, Totals {
 public:
  HitTotals(const Forest& forest, const Space& space, const Batch& batch, const Aggregate& wanted,
            double* out)
      : HitSink(wanted.values ? kPlaces : kKeys),
        Totals(forest, batch, wanted, out),
        scale_(space) {
    if (!batch.is_stored()) by_query = reinterpret_cast<const i64*>(out);
  }

  bool start(const Query& query) override { return own_place_ = query.place, true; }

  void take(const Tile& tile) override {
    u64 bits = tile.wanted;
    if (own_place_ - tile.first_place < tile.count)
      bits &= ~(u64{1} << (own_place_ - tile.first_place));
    if (!values) {
      for (; bits; bits &= bits - 1) total.add(scale_.distance(tile.keys[lowest_bit(bits)]));
      return;
    }
    const size_t first = tile.first_place % kBlockSlots, within = kBlockSlots - first;
    if (const u64 own = bits & first_bits(within))
      total.add(values->block_of(tile.first_place), first, own);
    if (within < 64 && bits >> within)
      total.add(values->block_of(tile.first_place + within), 0, bits >> within);
  }

  void take(const Tile& tile, const u64*, const u64* places) override {
    for (u64 rest = tile.wanted; rest; rest &= rest - 1) {
      const int i = lowest_bit(rest);
      if (places[i] != own_place_)
        total.add(values ? (*values)[places[i]] : scale_.distance(tile.keys[i]));
    }
  }

  void finish(const Query& query, u64) override { out[line_of(source, query)] = total.take(); }

 private:
  const Scale scale_;
  u64 own_place_ = kNoPlace;
};

class NeighbourTotals : public NeighbourSink, Totals {
 public:
  NeighbourTotals(const Forest& forest, const Batch& batch, const Aggregate& wanted, double* out)
      : Totals(forest, batch, wanted, out) {
    if (!batch.is_stored()) by_query = reinterpret_cast<const i64*>(out);
  }

  void take(const Query& query, Found found) override {
    const u64 line = line_of(source, query);
    const double radius = wanted.region.radii ? wanted.region.radius_of(line) : kInfinity;
    // Their order is that of the answer, so these sums need not be exact.
    double nearest = -1, weights = 0, weighted = 0;
    u64 left = wanted.k ? wanted.k : found.count;
    for (size_t i = 0; i < found.count && left && found.distances[i] <= radius; ++i) {
      if (found.places[i] == query.place) continue;
      const double distance = found.distances[i],
                   value = values ? (*values)[found.places[i]] : distance;
      --left;
      if (!wanted.power) total.add(value);
      if (!wanted.power || value != value) continue;
      // Beside the nearest's, no weight overflows, and any at distance 0 leave the others none.
      if (nearest < 0) nearest = distance;
      const double weight = distance == nearest ? 1 : raised(nearest / distance);
      if (weight) weights += weight, weighted += weight * value;
    }
    out[line] = !wanted.power ? total.take() : weights ? weighted / weights : wanted.of_nothing();
  }

 private:
  KD_INLINE double raised(double ratio) const {
    return wanted.power == 2   ? ratio * ratio
           : wanted.power == 1 ? ratio
                               : std::pow(ratio, wanted.power);
  }
};

}  // namespace

void aggregate(const Forest& forest, const Space& space, const Batch& batch,
               const Aggregate& wanted, double* out, Job& job) {
  const auto of_neighbours = [&]() -> std::unique_ptr<NeighbourSink> {
    return std::make_unique<NeighbourTotals>(forest, batch, wanted, out);
  };
  if (wanted.k) {
    const Region& region = wanted.region;
    const u64 lines = !region.radius_stride ? 1
                      : batch.is_stored()   ? forest.snapshot.n
                                            : batch.size();
    const double radius =
        region.radii ? *std::max_element(region.radii, region.radii + lines) : kInfinity;
    return find_nearest(forest, space, batch, wanted.k, radius, of_neighbours, job);
  }
  const auto of_hits = [&]() -> std::unique_ptr<HitSink> {
    if (wanted.power) return std::make_unique<InOrder>(of_neighbours(), forest, space, job);
    return std::make_unique<HitTotals>(forest, space, batch, wanted, out);
  };
  find_hits(forest, space, batch, wanted.region, of_hits, job);
}

}  // namespace kd
