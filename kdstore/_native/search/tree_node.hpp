// A node of one of a forest's trees, for the walks of node against node.
#pragma once

#include "search/forest.hpp"

namespace kd {

struct TreeNode {
  const Tree* tree;
  u32 segment;
  int tier;  // -1 for the root, which has no box
  u64 index;

  static TreeNode root_of(const Forest& forest, u32 segment) {
    return {&forest.enter(segment), segment, -1, 0};
  }

  // One that has enough nodes to share among threads.
  static int tier_to_share(const Forest& forest) {
    constexpr u32 kManySegments = 64;
    return forest.snapshot.size() < kManySegments ? 2 : 0;
  }

  // Those of a tier, or of a shallower tree's leaves, that have a live point.
  static std::vector<TreeNode> at_tier(const Forest& forest, int tier) {
    std::vector<TreeNode> nodes;
    for (u32 segment = 0; segment < forest.snapshot.size(); ++segment) {
      if (!forest.snapshot.live_count(segment)) continue;
      TreeNode node = root_of(forest, segment);
      for (node.tier = std::min(node.tree->leaf_tier, tier);
           node.index < node.tree->nodes_in(node.tier); ++node.index) {
        if (node.count()) nodes.push_back(node);
      }
    }
    return nodes;
  }

  bool is_leaf() const { return tier == tree->leaf_tier; }
  u64 count() const { return tree->live_count(tier, index); }

  TreeNode parent() const { return {tree, segment, tier - 1, index / kLanes}; }
  TreeNode child(int lane) const { return {tree, segment, tier + 1, index * kLanes + lane}; }
  unsigned child_lanes() const { return tier < 0 ? first_bits(tree->nodes_in(0)) : 0xFF; }

  // Of those that have a live point.
  template <class Visit>
  void for_each_child(Visit visit) const {
    for (unsigned lanes = child_lanes(); lanes; lanes &= lanes - 1) {
      if (const TreeNode own = child(lowest_bit(lanes)); own.count()) visit(own);
    }
  }

  template <class Visit>
  void for_each_leaf(Visit visit) const {
    const int levels = kTierLevels * (tree->leaf_tier - tier);
    for (u64 leaf = index << levels; leaf < (index + 1) << levels; ++leaf) {
      visit(TreeNode{tree, segment, tree->leaf_tier, leaf});
    }
  }
};

// Calls visit(segment) for each whose box may lie within `bound` of another: its lows, then its
// highs.
template <class Metric>
void for_each_segment_near(const Forest& forest, const Metric& metric, const double* box,
                           double bound, Callback<void(u32)> visit, u32 group = 0) {
  if (forest.snapshot.is_single()) return visit(0);
  const Directory& directory = forest.directory();
  const Lanes keys = metric.near_keys(box, box + metric.dims(), directory.boxes(group), bound);
  for (unsigned lanes = (keys <= bound) & directory.group(group).lanes; lanes; lanes &= lanes - 1) {
    const Directory::Entry entry = directory.group(group).entries[lowest_bit(lanes)];
    entry.is_segment ? visit(entry.number)
                     : for_each_segment_near(forest, metric, box, bound, visit, entry.number);
  }
}

}  // namespace kd
