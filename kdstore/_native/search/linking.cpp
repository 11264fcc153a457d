#include "search/linking.hpp"

#include "search/tile.hpp"
#include "search/tree_node.hpp"
#include "tree/leaf_reader.hpp"

namespace kd {
namespace {

constexpr u64 kMixed = ~u64{0};

// Up to 64 consecutive points of a leaf.
template <class T>
struct PointRun {
  const T* columns;
  size_t stride, count;
  u64 first, live;

  void copy_point(int i, int dims, double* out) const {
    for (int axis = 0; axis < dims; ++axis) out[axis] = columns[axis * stride + i];
  }

  // A bit for each of those that are `wanted` and within a bound.
  template <class Metric>
  KD_INLINE u64 within(const Metric& metric, const double* point, double bound, u64 wanted) const {
    u64 bits = 0;
    for (size_t at = lowest_bit(wanted) & -kLanes; at < count; at += kLanes) {
      bits |= u64{metric.point_keys(point, columns + at, stride, bound) <= bound} << at;
    }
    return bits & wanted;
  }
};

// Calls visit(run) for each that has a live point.
template <class Visit>
KD_INLINE void for_each_run(const TreeNode& node, LeafReader& leaves, Visit visit) {
  const Tree& tree = *node.tree;
  const Leaf leaf = tree.leaf_at(node.index);
  tree.with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
    const auto* columns = leaves.points<decltype(type)>(tree, leaf);
    for (u64 done = 0; done < leaf.count; done += 64) {
      const u64 first = leaf.begin + done, count = std::min<u64>(64, leaf.count - done);
      const u64 live = (tree.live ? tree.live.from(first) : ~u64{0}) & first_bits(count);
      if (live)
        visit(PointRun<decltype(type)>{columns + done, size_t(leaf.count), size_t(count), first,
                                       live});
    }
  });
}

// What all threads share. A node whose live points are known to be in one set has a member of it.
struct Links {
  const Forest& forest;
  const Numbering& numbering;
  DisjointSets& sets;
  double bound;
  std::vector<std::vector<u64>> members;  // [segment][group][lane]

  u64* member_at(const TreeNode& node) {
    return &members[node.segment][node.tree->slot_of(node.tier, node.index)];
  }
  u64 member_of(const TreeNode& node) { return __atomic_load_n(member_at(node), __ATOMIC_RELAXED); }
  u64 note(const TreeNode& node, u64 member) {
    return __atomic_store_n(member_at(node), member, __ATOMIC_RELAXED), member;
  }

  KD_INLINE bool are_linked(const TreeNode& a, const TreeNode& b) {
    const u64 first = member_of(a), second = member_of(b);
    return first != kMixed && second != kMixed && sets.find(first) == sets.find(second);
  }

  // Calls visit(number) for each live point of a leaf, until it returns false.
  template <class Visit>
  bool all_points(const TreeNode& leaf, Visit visit) const {
    const Leaf own = leaf.tree->leaf_at(leaf.index);
    for (u64 at = own.begin; at < own.begin + own.count; ++at) {
      if (leaf.tree->is_live(at) && !visit(numbering.start_of(leaf.segment) + at)) return false;
    }
    return true;
  }

  // Unites all of a node's points, of which it has some. Returns one.
  u64 link_all(const TreeNode& node) {
    u64 member = member_of(node);
    if (member != kMixed) return member;
    const auto add = [&](u64 own) {
      return member == kMixed ? void(member = own) : sets.unite(member, own), true;
    };
    if (node.is_leaf()) {
      all_points(node, add);
    } else {
      node.for_each_child([&](const TreeNode& child) { add(link_all(child)); });
    }
    return note(node, member);
  }

  // Notes a member, if what is known of its children, or of its points, shows them to be in one
  // set.
  void review(const TreeNode& node) {
    if (member_of(node) != kMixed) return;
    u64 root = kMixed;
    const auto agrees = [&](u64 own) {
      if (own == kMixed) return false;
      if (root == kMixed) root = sets.find(own);
      return sets.find(own) == root;
    };
    bool is_one = true;
    if (node.is_leaf()) {
      is_one = all_points(node, agrees);
    } else {
      node.for_each_child([&](const TreeNode& child) {
        if (is_one && child.is_leaf()) review(child);
        is_one = is_one && agrees(member_of(child));
      });
    }
    if (is_one) note(node, root);
  }
};

template <class Metric>
class Linker {
 public:
  Linker(const Metric& metric, Links& links, Job& job)
      : metric_(metric), links_(links), bound_(links.bound), box_(2 * metric.dims()), pacer_(job) {}

  // Links the points of a subtree, which no other thread has come to yet, among themselves.
  void link_within(const TreeNode& node) {
    if (node.is_leaf()) return link_leaf(node);
    node.tree->open_group(node.tier + 1, node.index);
    node.for_each_child([&](const TreeNode& child) { link_within(child); });
    node.for_each_child([&](const TreeNode& child) { link_with_later_siblings(child); });
    links_.review(node);
  }

  void link_with_later_siblings(const TreeNode& node) {
    link_children(node, node.parent(), ~first_bits(node.index % kLanes + 1));
  }

  void link_with_later_segments(const TreeNode& node) {
    const double* low = box_of(node);
    const std::vector<double> box(low, low + 2 * metric_.dims());
    for_each_segment_near(links_.forest, metric_, box.data(), bound_, [&](u32 segment) {
      if (segment > node.segment)
        link_children(node, TreeNode::root_of(links_.forest, segment), 0xFF);
    });
  }

 private:
  const double* box_of(const TreeNode& node) {
    node.tree->open_group(node.tier, node.index / kLanes);
    node.tree->copy_box(node.tier, node.index, box_.data());
    return box_.data();
  }

  // Floods each run from one point after another, which in a dense leaf soon reaches them all.
  void link_leaf(const TreeNode& leaf) {
    const u64 start = links_.numbering.start_of(leaf.segment);
    u64 floods = 0, runs = 0, member = 0;
    for_each_run(leaf, others_, [&](const auto& run) {
      pacer_.step(1 + metric_.dims() / 4), ++runs;
      for (u64 unreached = run.live; unreached; ++floods) {
        u64 edge = unreached & -unreached;
        member = start + run.first + lowest_bit(edge), unreached ^= edge;
        while (edge) {
          const int i = lowest_bit(edge);
          edge &= edge - 1, links_.sets.put(start + run.first + i, member);
          if (!unreached) continue;
          run.copy_point(i, metric_.dims(), box_.data());
          const u64 reached = run.within(metric_, box_.data(), bound_, unreached);
          edge |= reached, unreached ^= reached;
        }
      }
    });
    if (floods == 1) links_.note(leaf, member);
    if (runs > 1) link_children(leaf, leaf.parent(), 1u << leaf.index % kLanes);
  }

  void link_children(const TreeNode& node, const TreeNode& parent, unsigned lanes) {
    pacer_.step(1 + metric_.dims() / 4);
    const Tree& tree = *parent.tree;
    const u64 group = tree.open_group(parent.tier + 1, parent.index);
    const double *low = box_of(node), *high = low + metric_.dims();
    unsigned inside = 0;
    tree.with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
      const auto* boxes = tree.group_boxes<decltype(type)>(group);
      lanes &= parent.child_lanes() & (metric_.near_keys(low, high, boxes, bound_) <= bound_);
      if (lanes) inside = metric_.far_keys(low, high, boxes, bound_) <= bound_;
    });
    unsigned leaves = 0;
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const TreeNode other = parent.child(lane);
      if (links_.are_linked(node, other) || !other.count()) continue;
      if (inside >> lane & 1) {
        links_.sets.unite(links_.link_all(node), links_.link_all(other));
      } else if (node.is_leaf() && other.is_leaf()) {
        leaves |= 1u << lane;
      } else if (node.is_leaf() || (!other.is_leaf() && other.count() >= node.count())) {
        link_children(node, other, 0xFF);
      } else {
        link_children(other, node, 0xFF);
      }
    }
    if (leaves) link_leaves(node, parent, group, leaves);
  }

  KD_NOINLINE void link_leaves(const TreeNode& leaf, const TreeNode& parent, u64 group,
                               unsigned lanes) {
    const bool is_one_set = links_.member_of(leaf) != kMixed;
    const u64 start = links_.numbering.start_of(leaf.segment);
    double* const point = box_.data();
    for_each_run(leaf, own_, [&](const auto& run) {
      for (u64 rest = run.live; rest && lanes; rest &= rest - 1) {
        run.copy_point(lowest_bit(rest), metric_.dims(), point);
        unsigned near = lanes & parent.tree->with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
          return metric_.near_keys(point, point, parent.tree->group_boxes<decltype(type)>(group),
                                   bound_) <= bound_;
        });
        for (; near; near &= near - 1) {
          const bool is_done = link_point(start + run.first + lowest_bit(rest), point,
                                          parent.child(lowest_bit(near)));
          if (is_done && is_one_set) lanes ^= near & -near;
        }
      }
    });
  }

  // Returns whether the point is now known to be in one set with all of the leaf.
  KD_NOINLINE bool link_point(u64 number, const double* point, const TreeNode& leaf) {
    DisjointSets& sets = links_.sets;
    const u64 member = links_.member_of(leaf), start = links_.numbering.start_of(leaf.segment);
    if (member != kMixed && sets.find(member) == sets.find(number)) return true;
    bool has_hits = false;
    for_each_run(leaf, others_, [&](const auto& run) {
      pacer_.step(1 + metric_.dims() / 4);
      u64 hits = run.within(metric_, point, bound_, run.live);
      has_hits |= hits != 0;
      for (; hits && member == kMixed; hits &= hits - 1)
        sets.unite(number, start + run.first + lowest_bit(hits));
    });
    if (!has_hits || member == kMixed) return false;
    return sets.unite(number, member), true;
  }

  const Metric metric_;
  Links& links_;
  const double bound_;
  std::vector<double> box_;  // or a point
  Pacer pacer_;
  LeafReader own_{LeafReader::kSweepBytes / 2}, others_{LeafReader::kSweepBytes / 2};
};

// Calls visit(state, node) on all threads, each of which has its own state.
template <class MakeState, class Visit>
void share_nodes(const std::vector<TreeNode>& nodes, Job& job, MakeState make_state, Visit visit) {
  if (nodes.empty()) return;
  job.run_alone_at_first(nodes.size(), [&](Tasks& tasks) {
    auto state = make_state();
    for (size_t task; tasks.take(task);) job.poll(), visit(state, nodes[task]);
  });
}

}  // namespace

void link_points(const Forest& forest, const Space& space, double radius,
                 const Numbering& numbering, DisjointSets& sets, Job& job) {
  Links links = {forest, numbering, sets, Scale(space).limit(radius), {}};
  for (u32 i = 0; i < forest.snapshot.size(); ++i)
    links.members.emplace_back(forest.enter(i).groups() * kLanes, kMixed);
  with_metric(space, forest.dims(), [&](const auto& metric) {
    const auto new_linker = [&] { return Linker(metric, links, job); };
    const std::vector<TreeNode> subtrees =
        TreeNode::at_tier(forest, TreeNode::tier_to_share(forest));
    share_nodes(subtrees, job, new_linker, [&](auto& linker, const TreeNode& node) {
      linker.link_within(node), job.advance(node.count());
    });
    // The subtrees of a shallow tree are its leaves, whose turn comes with their tier.
    for (int tier = TreeNode::tier_to_share(forest); tier >= 0; --tier) {
      share_nodes(TreeNode::at_tier(forest, tier), job, new_linker,
                  [&](auto& linker, const TreeNode& node) {
                    if (node.tier == tier)
                      links.review(node), linker.link_with_later_siblings(node);
                  });
    }
    if (forest.snapshot.is_single()) return;
    share_nodes(subtrees, job, new_linker,
                [](auto& linker, const TreeNode& node) { linker.link_with_later_segments(node); });
  });
}

void flag_crowded(const Forest& forest, const Space& space, double radius, u64 least,
                  const Numbering& numbering, u64* bits, Job& job) {
  const double bound = Scale(space).limit(radius);
  struct State {
    LeafReader leaves;
    std::vector<double> box;
    Pacer pacer;
  };
  with_metric(space, forest.dims(), [&](const auto& metric) {
    const int dims = metric.dims();
    const auto flag_leaf = [&](State& state, const TreeNode& leaf) {
      double* const low = state.box.data();
      const u64 group = leaf.tree->open_group(leaf.tier, leaf.index / kLanes);
      leaf.tree->copy_box(leaf.tier, leaf.index, low);
      const bool is_tight = leaf.tree->with_coordinate_type([&](auto type) {
        const auto* boxes = leaf.tree->group_boxes<decltype(type)>(group);
        return (metric.far_keys(low, low + dims, boxes, bound) <= bound) >> leaf.index % kLanes & 1;
      });
      for_each_run(leaf, state.leaves, [&](const auto& run) {
        state.pacer.step(1 + dims / 4);
        u64 crowded = is_tight ? run.live : 0;
        for (u64 rest = run.live & ~crowded; rest; rest &= rest - 1) {
          run.copy_point(lowest_bit(rest), dims, low);
          if (u64(count_bits(run.within(metric, low, bound, run.live))) >= least)
            crowded |= rest & -rest;
        }
        const u64 first = numbering.start_of(leaf.segment) + run.first;
        __atomic_fetch_or(bits + first / 64, crowded << first % 64, __ATOMIC_RELAXED);
        __atomic_fetch_or(bits + first / 64 + 1, crowded >> 1 >> (63 - first % 64),
                          __ATOMIC_RELAXED);
      });
    };
    share_nodes(
        TreeNode::at_tier(forest, TreeNode::tier_to_share(forest)), job,
        [&] { return State{LeafReader(), std::vector<double>(2 * dims), Pacer(job)}; },
        [&](State& state, const TreeNode& node) {
          node.for_each_leaf([&](const TreeNode& leaf) {
            if (leaf.count() >= least) flag_leaf(state, leaf);
          });
        });
  });
}

}  // namespace kd
