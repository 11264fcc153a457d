#include "search/pair_count.hpp"

#include "search/metrics.hpp"
#include "search/tree_node.hpp"
#include "tree/leaf_reader.hpp"

namespace kd {
namespace {

struct WeightedNode : TreeNode {
  WeightedNode(const TreeNode& node, const Weights* weights) : TreeNode(node), weights(weights) {}
  WeightedNode(const TreeNode& node, const WeightedForest& side)
      : WeightedNode(node, side.weights.empty() ? nullptr : &side.weights[node.segment]) {}

  const Weights* weights;  // null if each is 1

  Sum weight() const {
    return weights ? weights->nodes[tree->slot_of(tier, index)] : Sum{double(count())};
  }
  double weight_at(u64 position) const { return weights ? weights->points[position] : 1; }
};

// The bins that a pair of nodes can reach. `last` may be one past the end: beyond every radius.
struct Bins {
  size_t first, last;
};

// Pairs are added to whichever there is.
struct Totals {
  std::vector<i64> counts;
  std::vector<Sum> weights;
};

template <class Metric>
class PairCounter {
 public:
  PairCounter(const Metric& metric, const std::vector<double>& limits, Totals& totals, Job& job)
      : metric_(metric),
        limits_(limits),
        counts_(totals.counts.empty() ? nullptr : totals.counts.data()),
        weights_(totals.weights.data()),
        coordinates_(2 * metric.dims()),
        pacer_(job) {}

  u64 leaves_scanned = 0;  // each against one other leaf

  // Pairs `node` with all of the other's points.
  void visit_segments(const WeightedNode& node, const WeightedForest& other) {
    const double* low = box_of(node);
    const std::vector<double> box(low, low + 2 * metric_.dims());
    for_each_segment_near(other.forest, metric_, box.data(), limits_.back(), [&](u32 segment) {
      visit_children(node, {TreeNode::root_of(other.forest, segment), other}, {0, limits_.size()});
    });
  }

 private:
  // With more bins than this in reach, a search for each pair beats a comparison for each bin.
  static constexpr size_t kFewBins = 16;
  static constexpr size_t kCachedBytes = LeafReader::kSweepBytes / 4;

  const double* box_of(const WeightedNode& node) {
    node.tree->copy_box(node.tier, node.index, coordinates_.data());
    return coordinates_.data();
  }

  size_t bin_of(double key, Bins bins) const {
    const double* limits = limits_.data();
    return std::lower_bound(limits + bins.first, limits + bins.last, key) - limits;
  }

  void visit_children(const WeightedNode& node, const WeightedNode& parent, Bins bins) {
    pacer_.step(1 + metric_.dims() / 4);
    const Tree& tree = *parent.tree;
    const int tier = parent.tier + 1;
    const u64 group = tree.open_group(tier, parent.index);
    const double *low = box_of(node), *high = low + metric_.dims(), reach = limits_.back();
    double near[kLanes], far[kLanes];
    tree.with_coordinate_type([&](auto type) {
      const auto* boxes = tree.group_boxes<decltype(type)>(group);
      metric_.near_keys(low, high, boxes, reach).store(near);
      metric_.far_keys(low, high, boxes, reach).store(far);
    });
    unsigned lanes = (Lanes::load(near) <= reach) & parent.child_lanes();
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const size_t first = bin_of(near[lane], bins);
      visit_pair(node, {parent.child(lane), parent.weights},
                 {first, bin_of(far[lane], {first, bins.last})});
    }
  }

  void visit_pair(const WeightedNode& a, const WeightedNode& b, Bins bins) {
    if (bins.first == limits_.size() || !a.count() || !b.count()) return;
    if (bins.first == bins.last) {
      counts_ ? void(counts_[bins.first] += a.count() * b.count())
              : weights_[bins.first] += a.weight() * b.weight();
    } else if (a.is_leaf() && b.is_leaf()) {
      b.tree->with_coordinate_type([&](auto type) { scan_leaves<decltype(type)>(a, b, bins); });
    } else if (a.is_leaf() || (!b.is_leaf() && b.count() >= a.count())) {
      visit_children(a, b, bins);
    } else {
      visit_children(b, a, bins);
    }
  }

  template <class T>
  void scan_leaves(const WeightedNode& a, const WeightedNode& b, Bins bins) {
    ++leaves_scanned;
    const Leaf measuring = a.tree->leaf_at(a.index), measured = b.tree->leaf_at(b.index);
    const u64 begin = measured.begin, count = measured.count;
    const T* columns = measured_leaves_.points<T>(*b.tree, measured);
    const T* boxes = b.tree->group_boxes<T>(b.tree->first_group[b.tier] + b.index / kLanes);
    const LiveFlags live = b.tree->live;
    const size_t last = std::min(bins.last, limits_.size() - 1);
    const double reach = limits_[last];
    double* point = coordinates_.data();
    for (u64 position = measuring.begin; position < measuring.begin + measuring.count; ++position) {
      pacer_.step(1 + count * metric_.dims() / 256);
      if (!a.tree->is_live(position)) continue;
      measuring_leaves_.copy_point(*a.tree, measuring, position, point);
      if (!((metric_.near_keys(point, point, boxes, reach) <= reach) >> b.index % kLanes & 1))
        continue;
      i64 in_last_bin = 0;
      for (u64 at = 0; at < count; at += kLanes) {
        const Lanes keys = metric_.point_keys(point, columns + at, count, reach);
        unsigned rest = (keys <= reach) & first_bits(count - at);
        if (live) rest &= live.from(begin + at);
        if (counts_ && last - bins.first < kFewBins) {
          for (size_t bin = bins.first; bin < last; ++bin) {
            const unsigned within = (keys <= limits_[bin]) & rest;
            counts_[bin] += count_bits(within);
            rest ^= within;
          }
          in_last_bin += count_bits(rest);
        } else if (rest) {
          add_singly(keys, rest, {bins.first, last}, a.weight_at(position), b, begin + at);
        }
      }
      if (counts_) counts_[last] += in_last_bin;
    }
  }

  void add_singly(const Lanes& lanes, unsigned bits, Bins bins, double weight,
                  const WeightedNode& other, u64 first_position) {
    double keys[kLanes];
    lanes.store(keys);
    for (; bits; bits &= bits - 1) {
      const int lane = lowest_bit(bits);
      const size_t bin = bin_of(keys[lane], bins);
      counts_ ? void(++counts_[bin])
              : weights_[bin] += Sum{weight} * Sum{other.weight_at(first_position + lane)};
    }
  }

  const Metric metric_;
  const std::vector<double>& limits_;
  i64* const counts_;
  Sum* const weights_;
  std::vector<double> coordinates_;
  Pacer pacer_;
  LeafReader measuring_leaves_{kCachedBytes}, measured_leaves_{kCachedBytes};
};

// Each task has its own bins, added up in order, so sums do not depend on the worker count.
Totals total_pairs(const WeightedForest& first, const WeightedForest& second, const Space& space,
                   const std::vector<double>& radii, Totals totals, Job& job) {
  constexpr size_t kMostTasks = 512, kMostBinsInAll = 1 << 21;
  if (radii.empty()) return totals;
  std::vector<double> limits;
  for (const double radius : radii) limits.push_back(Scale(space).limit(radius));
  const std::vector<TreeNode> nodes =
      TreeNode::at_tier(first.forest, TreeNode::tier_to_share(first.forest));
  std::vector<Totals> parts(
      std::min({nodes.size(), kMostTasks, kMostBinsInAll / radii.size() + 8}));
  with_metric(space, first.forest.dims(), [&](const auto& metric) {
    job.run_alone_at_first(parts.size(), [&](Tasks& tasks) {
      for (size_t task; tasks.take(task);) {
        Totals own = totals;
        PairCounter counter(metric, limits, own, job);
        const size_t end = nodes.size() * (task + 1) / parts.size();
        for (size_t i = nodes.size() * task / parts.size(); i < end; ++i) {
          job.poll();
          nodes[i].tree->open_group(nodes[i].tier, nodes[i].index / kLanes);
          counter.visit_segments({nodes[i], first}, second);
        }
        first.forest.effort.leaves_scanned += counter.leaves_scanned;
        parts[task] = std::move(own);
      }
    });
  });
  for (const Totals& part : parts) {
    for (size_t bin = 0; bin < part.counts.size(); ++bin) totals.counts[bin] += part.counts[bin];
    for (size_t bin = 0; bin < part.weights.size(); ++bin) totals.weights[bin] += part.weights[bin];
  }
  return totals;
}

}  // namespace

std::vector<i64> count_pairs(const Forest& first, const Forest& second, const Space& space,
                             const std::vector<double>& radii, Job& job) {
  Totals zeros = {std::vector<i64>(radii.size()), {}};
  return total_pairs({first, {}}, {second, {}}, space, radii, std::move(zeros), job).counts;
}

std::vector<Sum> weigh_pairs(const WeightedForest& first, const WeightedForest& second,
                             const Space& space, const std::vector<double>& radii, Job& job) {
  Totals zeros = {{}, std::vector<Sum>(radii.size())};
  return total_pairs(first, second, space, radii, std::move(zeros), job).weights;
}

}  // namespace kd
