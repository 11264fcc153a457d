// In many dimensions a query may have to read much of the tree. Such queries cross it together, so
// that each group of leaves is fetched once for all who need it, and is quantized once.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "search/batch.hpp"
#include "search/best.hpp"
#include "search/joint_policy.hpp"
#include "search/quantized_leaves.hpp"
#include "search/search.hpp"

namespace kd {

template <class Metric, class Collector>
class JointSearch {
 public:
  JointSearch(const Goal& goal, const Metric& metric, size_t queries, LeafReader& leaves,
              Screen* screen, Job& job)
      : goal_(goal),
        forest_(goal.forest),
        metric_(metric),
        leaves_(leaves),
        screen_(screen),
        job_(job),
        policy_(goal, Metric::kIsEuclidean, queries, job.workers()) {}

  bool is_forming() const { return policy_.is_forming(); }

  KD_INLINE void note_lone_query(const Query& query, u64 leaves_scanned) {
    if (!policy_.capacity()) return;
    policy_.note_lone_query(leaves_scanned * leaf_size(forest_.enter(home_segment(query))));
  }

  u64 queries_taken = 0;

  // Returns whether it is now full.
  KD_NOINLINE bool add(const Query& query) {
    if (size_ == members_.size()) members_.push_back(std::make_unique<HeldQuery>(*this));
    HeldQuery& member = *members_[size_++];
    ++queries_taken;
    member.point.assign(query.values, query.values + metric_.dims());
    member.query = query, member.rounded.grid = 0;
    // Its own group of leaves comes first, for a bound.
    member.query.segment = home_segment(query);
    const Tree& tree = forest_.enter(member.query.segment);
    tree.check_copied_splits();
    member.home = tree.leaf_on_side_of(query.values) / kLanes;
    member.best.reset();
    if (screen_) member.search.screen_for(line_of(forest_, query));
    search(member, member.query.segment, tree, member.home);
    return size_ == policy_.capacity();
  }

  // Calls deliver(query, found) for each member, and disbands.
  template <class Deliver>
  KD_NOINLINE void travel(Deliver deliver) {
    if (!size_) return;
    Company all(size_);
    for (size_t i = 0; i < size_; ++i) all[i] = members_[i].get();
    untested_left_ = 0;
    forest_.snapshot.is_single() ? cross_children(0, 0, 0, all) : cross_entries(0, all);
    for (HeldQuery* member : all) deliver(member->query, member->best.finish());
    policy_.note_joint_search(std::exchange(size_, 0), std::exchange(work_, 0));
  }

 private:
  static constexpr size_t kLeastSifting = 4;  // for fewer, quantizing costs more than it saves
  static constexpr u64 kSiftedForOneMeasured = 12, kMeasuredForOneKept = 12;

  struct HeldQuery {
    explicit HeldQuery(const JointSearch& joint)
        : best(joint.goal_, joint.job_),
          search(joint.forest_, joint.metric_, best, joint.leaves_, joint.job_, joint.screen_) {}
    std::vector<double> point;
    u64 home = 0;
    QuantizedLeaves::Rounded rounded;
    Query query;
    Collector best;
    Search<Metric, Collector> search;
  };
  using Company = std::vector<HeldQuery*>;

  static u64 leaf_size(const Tree& tree) { return tree.count >> tree.depth; }

  u32 home_segment(const Query& query) const {
    if (query.segment != kNoSegment) return query.segment;
    return forest_.directory().nearest_segment(query.values);
  }

  // Calls enter(lane, those who need it) for each box, nearest to them all first. Returns whether
  // that ruled out next to nothing.
  template <class T>
  bool split_up(const T* boxes, unsigned lanes, const Company& company,
                Callback<void(int, const Company&)> enter) {
    job_.poll();
    std::vector<double> keys(company.size() * kLanes);
    Lanes total = 0.0;
    for (size_t i = 0; i < company.size(); ++i) {
      const double* point = company[i]->point.data();
      const Lanes own = metric_.near_keys(point, point, boxes, company[i]->best.bound());
      own.store(&keys[i * kLanes]);
      total = total + min(own, 1e290);
    }
    const size_t most = count_bits(lanes) * company.size();
    size_t admitted = 0;
    for (Company some; lanes;) {
      const int lane = nearest_lane(lanes, total);
      lanes ^= 1u << lane;
      some.resize(company.size());
      size_t count = 0;
      for (size_t i = 0; i < company.size(); ++i) {
        some[count] = company[i];
        count += keys[i * kLanes + lane] <= company[i]->best.bound();
      }
      some.resize(count), admitted += count;
      if (count) enter(lane, some);
    }
    return admitted >= most - most / 16;
  }

  void cross_entries(u32 number, const Company& company) {
    const Directory::Group& group = forest_.directory().group(number);
    const auto enter = [&](int lane, const Company& some) {
      const Directory::Entry entry = group.entries[lane];
      entry.is_segment ? cross_children(entry.number, 0, 0, some)
                       : cross_entries(entry.number, some);
    };
    split_up(forest_.directory().boxes(number), group.lanes, company, enter);
  }

  void cross_children(u32 segment, int tier, u64 parent, const Company& company) {
    const Tree& tree = forest_.enter(segment);
    const bool are_groups = tier + 1 >= tree.leaf_tier;
    if (Metric::kIsEuclidean && are_groups) quantized_.cover(tree, tier, parent);
    if (!tree.leaf_tier) return cross_group(segment, tree, 0, company);
    const auto enter = [&](int lane, const Company& some) {
      const u64 node = parent * kLanes + lane;
      if (!tree.live_count(tier, node)) return;
      are_groups ? cross_group(segment, tree, node, some)
                 : cross_children(segment, tier + 1, node, some);
    };
    unsigned lanes = tier ? 0xFF : first_bits(tree.nodes_in(0));
    // After boxes that were of no use, the next few are not worth testing.
    if (are_groups && untested_left_) {
      for (--untested_left_; lanes; lanes &= lanes - 1) enter(lowest_bit(lanes), company);
      return;
    }
    const bool was_useless = tree.with_coordinate_type([&](auto type) {
      return split_up(tree.group_boxes<decltype(type)>(tree.open_group(tier, parent)), lanes,
                      company, enter);
    });
    if (are_groups && was_useless && company.size() >= size_ / 2) untested_left_ = kLanes - 1;
  }

  void cross_group(u32 segment, const Tree& tree, u64 group, const Company& company) {
    const bool sifts = Metric::kIsEuclidean && company.size() >= kLeastSifting &&
                       quantized_.load(tree, group, leaves_);
    HeldQuery* asking[QuantizedLeaves::kQueries];
    size_t asked = 0;
    const auto sift = [&] {
      quantized_.sift();
      for (size_t i = 0; i < asked; ++i) {
        measure_survivors(*asking[i], segment, tree, group, quantized_.survivors(i));
      }
      work_ += std::exchange(asked, 0) * quantized_.size() / kSiftedForOneMeasured;
      pacer_.step(1 + quantized_.size() * metric_.dims() / 1024);
    };
    for (HeldQuery* member : company) {
      if (member->query.segment == segment && member->home == group) continue;
      if (!sifts) {
        search(*member, segment, tree, group);
        continue;
      }
      quantized_.ask(asked, member->point.data(), member->best.bound(), member->rounded);
      asking[asked++] = member;
      if (asked == QuantizedLeaves::kQueries) sift();
    }
    if (asked) sift();
  }

  void measure_survivors(HeldQuery& member, u32 segment, const Tree& tree, u64 group,
                         const u8* bits) {
    const auto bits_from = [bits](u64 at) {
      u64 word;
      std::memcpy(&word, bits + at / 8, sizeof word);
      return word >> at % 8;
    };
    u64 survivors = 0, leaf = group * kLanes;
    for (u64 at = 0; at < quantized_.size(); at += 64) survivors += count_bits(bits_from(at));
    if (!survivors) return;
    work_ += kMeasuredForOneKept * survivors;
    if (survivors > quantized_.size() / kLanes) return search(member, segment, tree, group);
    const u64 first = tree.leaf_start(leaf);
    for (u64 at = 0; at < quantized_.size();) {
      if (!bits_from(at)) {
        at += 64 - at % 8;
        continue;
      }
      if ((at += lowest_bit(bits_from(at))) >= quantized_.size()) return;
      while (tree.leaf_start(leaf + 1) <= first + at) ++leaf;
      const u64 offset = first + at - tree.leaf_start(leaf);
      member.search.measure_some(member.point.data(), segment, leaf, offset, bits_from(at) & 0xFF);
      at = std::min(at + kLanes, tree.leaf_start(leaf + 1) - first);
      pacer_.step();
    }
  }

  // Each member paces only its own work, and all of theirs together could be long.
  KD_INLINE void search(HeldQuery& member, u32 segment, const Tree& tree, u64 group) {
    member.search.below(member.point.data(), segment, tree.leaf_tier, group);
    const u64 leaves = std::exchange(member.search.leaves_scanned, 0);
    work_ += (1 + leaves) * leaf_size(tree);
    pacer_.step(1 + leaves * leaf_size(tree) * metric_.dims() / 256);
  }

  const Goal& goal_;
  const Forest& forest_;
  const Metric& metric_;
  LeafReader& leaves_;
  Screen* const screen_;
  Job& job_;
  Pacer pacer_{job_};
  JointPolicy policy_;
  QuantizedLeaves quantized_;
  std::vector<std::unique_ptr<HeldQuery>> members_;
  size_t size_ = 0;
  u64 work_ = 0;
  int untested_left_ = 0;
};

}  // namespace kd
