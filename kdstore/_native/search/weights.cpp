#include "search/weights.hpp"

namespace kd {

std::vector<Weights> weights_by_place(const Forest& forest, const double* by_row, Job& job) {
  std::vector<Weights> all(forest.snapshot.size());
  Pacer pacer(job);
  u64 bad_row = forest.snapshot.n;
  for (u32 segment = 0; segment < all.size(); ++segment) {
    if (!forest.snapshot.live_count(segment)) continue;
    const Tree& tree = forest.enter(segment);
    Weights& weights = all[segment] = {Buffer<double>(tree.count), {}};
    weights.nodes.resize(tree.groups() * kLanes);
    for (u64 leaf = 0, position = 0; leaf < tree.leaves(); ++leaf) {
      tree.open_leaf(leaf);
      for (const u64 end = tree.leaf_start(leaf + 1); position < end; ++position) {
        pacer.step();
        const u64 row = tree.clamped_row(position);
        const double weight = weights.points[position] = tree.is_live(position) ? by_row[row] : 0;
        if (!std::isfinite(weight)) bad_row = std::min(bad_row, row);
        weights.nodes[tree.slot_of(tree.leaf_tier, leaf)] += {weight};
      }
    }
    for (int tier = tree.leaf_tier; tier; --tier) {
      for (u64 node = 0; node < tree.nodes_in(tier); ++node) {
        weights.nodes[tree.slot_of(tier - 1, node / kLanes)] +=
            weights.nodes[tree.slot_of(tier, node)];
      }
    }
  }
  if (bad_row < forest.snapshot.n) throw BadRow{bad_row};
  return all;
}

}  // namespace kd
