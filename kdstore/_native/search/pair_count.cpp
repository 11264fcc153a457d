// Counts pairs by walking two trees together. Two nodes whose nearest and farthest pairs fall in
// one bin are counted at once; otherwise the larger is opened.
#include "search/queries.hpp"

namespace kd {
namespace {

struct Node {
  const WeightedTree* side;
  int tier;
  u64 index;

  const Tree& tree() const { return side->tree; }
  bool is_leaf() const { return tier == tree().leaf_tier; }
  u64 group() const { return tree().first_group[tier] + index / kLanes; }
  u64 begin() const { return tree().start(tree().level_of(tier), index); }
  u64 count() const { return tree().start(tree().level_of(tier), index + 1) - begin(); }
  double weight() const {
    return side->node_weights ? side->node_weights[group() * kLanes + index % kLanes] : count();
  }
};

// The bins that a pair of nodes can reach. `last` may be one past the end: beyond every radius.
struct Bins {
  size_t first, last;
};

template <class Metric>
class PairCounter {
 public:
  // Exactly one of `counts` and `weights` is given.
  PairCounter(const Metric& metric, const std::vector<double>& limits, i64* counts, double* weights,
              Job& job)
      : metric_(metric),
        limits_(limits),
        counts_(counts),
        weights_(weights),
        coordinates_(2 * metric.dims()),
        pacer_(job) {}

  // Pairs `node` with the children of `parent`, which lie in `tier` of the other tree.
  void visit_children(const Node& node, const WeightedTree& other, int tier, u64 parent,
                      Bins bins) {
    pacer_.step(1 + metric_.dims() / 4);
    const Tree& tree = other.tree;
    const u64 group = tree.open_group(tier, parent);
    double *low = coordinates_.data(), *high = low + metric_.dims();
    node.tree().with_coordinate_type([&](auto type) {
      const auto* box = node.tree().group_boxes<decltype(type)>(node.group()) + node.index % kLanes;
      for (int axis = 0; axis < metric_.dims(); ++axis, box += 2 * kLanes) {
        low[axis] = box[0], high[axis] = box[kLanes];
      }
    });
    double near[kLanes], far[kLanes];
    const double reach = limits_.back();
    tree.with_coordinate_type([&](auto type) {
      const auto* boxes = tree.group_boxes<decltype(type)>(group);
      metric_.near_keys(low, high, boxes, reach).store(near);
      metric_.far_keys(low, high, boxes, reach).store(far);
    });
    unsigned lanes = (Lanes::load(near) <= reach) & first_bits(tier ? kLanes : tree.nodes_in(0));
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const size_t first = bin_of(near[lane], bins);
      visit_pair(node, {&other, tier, parent * kLanes + lane},
                 {first, bin_of(far[lane], {first, bins.last})});
    }
  }

 private:
  // With more bins than this in reach, a search for each pair beats a comparison for each bin.
  static constexpr size_t kFewBins = 16;

  size_t bin_of(double key, Bins bins) const {
    const double* limits = limits_.data();
    return std::lower_bound(limits + bins.first, limits + bins.last, key) - limits;
  }

  void visit_pair(const Node& a, const Node& b, Bins bins) {
    if (bins.first == limits_.size() || !a.count() || !b.count()) return;
    if (bins.first == bins.last) {
      if (counts_) counts_[bins.first] += a.count() * b.count();
      if (weights_) weights_[bins.first] += a.weight() * b.weight();
    } else if (a.is_leaf() && b.is_leaf()) {
      b.tree().with_coordinate_type([&](auto type) { scan_leaves<decltype(type)>(a, b, bins); });
    } else if (a.is_leaf() || (!b.is_leaf() && b.count() >= a.count())) {
      visit_children(a, *b.side, b.tier + 1, b.index, bins);
    } else {
      visit_children(b, *a.side, a.tier + 1, a.index, bins);
    }
  }

  template <class T>
  void scan_leaves(const Node& a, const Node& b, Bins bins) {
    const u64 begin = b.begin(), count = b.count();
    const T* columns = b.tree().leaf_points<T>(begin);
    const size_t last = std::min(bins.last, limits_.size() - 1);
    const double reach = limits_[last];
    double* point = coordinates_.data();
    for (u64 position = a.begin(), end = position + a.count(); position < end; ++position) {
      pacer_.step(1 + count * metric_.dims() / 256);
      a.tree().copy_point(a.index, position, point);
      const double weight = a.side->point_weights ? a.side->point_weights[position] : 1;
      i64 in_last_bin = 0;
      for (u64 at = 0; at < count; at += kLanes) {
        const Lanes keys = metric_.point_keys(point, columns + at, count, reach);
        unsigned rest = (keys <= reach) & first_bits(count - at);
        if (counts_ && last - bins.first < kFewBins) {
          for (size_t bin = bins.first; bin < last; ++bin) {
            const unsigned within = (keys <= limits_[bin]) & rest;
            counts_[bin] += count_bits(within);
            rest ^= within;
          }
          in_last_bin += count_bits(rest);
        } else if (rest) {
          const double* others = b.side->point_weights;
          add_singly(keys, rest, {bins.first, last}, weight,
                     others ? others + begin + at : nullptr);
        }
      }
      if (counts_) counts_[last] += in_last_bin;
    }
  }

  void add_singly(const Lanes& lanes, unsigned bits, Bins bins, double weight,
                  const double* other_weights) {
    double keys[kLanes];
    lanes.store(keys);
    for (; bits; bits &= bits - 1) {
      const int lane = lowest_bit(bits);
      const size_t bin = bin_of(keys[lane], bins);
      if (counts_) ++counts_[bin];
      if (weights_) weights_[bin] += other_weights ? weight * other_weights[lane] : weight;
    }
  }

  const Metric metric_;
  const std::vector<double>& limits_;
  i64* counts_;
  double* weights_;
  std::vector<double> coordinates_;
  Pacer pacer_;
};

// Each task has its own bins, added up in order, so sums do not depend on the worker count.
template <class Total, class Count>
void sum_over_tasks(size_t tasks, size_t bins, Total* totals, Job& job, Count count) {
  std::vector<std::vector<Total>> parts(tasks);
  job.for_each(tasks, [&](size_t task) {
    parts[task].resize(bins + 16);  // keeps threads off one another's cache lines
    count(task, parts[task].data());
  });
  std::fill_n(totals, bins, 0);
  for (const std::vector<Total>& part : parts) {
    for (size_t bin = 0; bin < bins; ++bin) totals[bin] += part[bin];
  }
}

}  // namespace

void count_pairs(WeightedTree first, WeightedTree second, const Space& space, const double* radii,
                 size_t bins, i64* counts, double* weights, Job& job) {
  if (!bins) return;
  const Scale scale(space);
  std::vector<double> limits(bins);
  for (size_t bin = 0; bin < bins; ++bin) limits[bin] = scale.limit(radii[bin]);
  const int tier = std::min(first.tree.leaf_tier, bins > 4096 ? 0 : 2);
  const size_t tasks = first.tree.nodes_in(tier);
  with_metric(space, first.tree.dims, [&](const auto& metric) {
    const auto walk = [&](size_t task, i64* task_counts, double* task_weights) {
      first.tree.open_group(tier, task / kLanes);
      PairCounter counter(metric, limits, task_counts, task_weights, job);
      counter.visit_children({&first, tier, task}, second, 0, 0, {0, bins});
    };
    if (counts) {
      sum_over_tasks(tasks, bins, counts, job, [&](size_t i, i64* out) { walk(i, out, nullptr); });
    } else {
      sum_over_tasks(tasks, bins, weights, job,
                     [&](size_t i, double* out) { walk(i, nullptr, out); });
    }
  });
}

}  // namespace kd
