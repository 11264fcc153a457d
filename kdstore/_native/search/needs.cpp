#include "search/needs.hpp"

namespace kd {

void Needs::add(Part part, u64 first_leaf, u64 end_leaf) {
  Runs& runs = runs_[part];
  if (runs.empty() || runs.back() != std::pair(first_leaf, end_leaf)) {
    runs.emplace_back(first_leaf, end_leaf);
  }
}

// Half of a tree stands for all of it, which needs no round trips for its directories.
void Needs::merge(Part part) {
  Runs& runs = runs_[part];
  std::sort(runs.begin(), runs.end());
  u64 count = 0, covered = 0;
  for (const auto& [first, end] : runs) {
    if (count && first <= runs[count - 1].second) {
      runs[count - 1].second = std::max(runs[count - 1].second, end);
    } else {
      runs[count++] = {first, end};
    }
  }
  runs.resize(count);
  for (const auto& [first, end] : runs) covered += end - first;
  if (2 * covered >= tree_.leaves()) runs = {{0, tree_.leaves()}};
}

void Needs::want(FetchList& list) {
  for (const Part part : {kSubtrees, kSummaries, kTested, kLeaves}) {
    merge(part);
    for (const auto& [first, end] : runs_[part]) want_run(part, first, end, list);
  }
}

void Needs::want_run(Part part, u64 first, u64 end, FetchList& list) const {
  if (part == kSummaries) {
    return for_each_tested([&](const Column& column) {
      for (int tier = 0; tier <= tree_.leaf_tier; ++tier) {
        const auto [from, to] = tree_.groups_over(tier, first, end);
        column.want_summaries(tree_.summary_of(tier, from), tree_.summary_of(tier, to), list);
      }
    });
  }
  const Depth depth = part == kSubtrees ? Depth::kDirectory : Depth::kValues;
  const u64 first_slot = tree_.leaf_start(first), end_slot = tree_.leaf_start(end);
  for_each_tested([&](const Column& column) { column.want(first_slot, end_slot, depth, list); });
  if (part == kTested) return;
  tree_.want_boxes(first, end, tree_.leaf_tier, list);
  tree_.want_leaves(first, end, depth, list);
  // Only ties need these, so they wait for a sign of one.
  if (forest_.outlook->misses > 1 || end - first == tree_.leaves()) {
    tree_.want_least_rows(first, end, list);
  }
  const Reach& reach = *forest_.outlook->reach;
  for (size_t i = 0; reach.columns && i < reach.columns->size(); ++i) {
    // Few of these rows will be among the nearest, so large values wait until that is known.
    const Column& column = (*reach.columns)[i]->open(segment_);
    const bool waits = reach.k && !reach.is_everywhere && column.has_large_values();
    if (!waits) column.want(first_slot, end_slot, depth, list);
  }
}

bool Needs::want_summaries(int tier, u64 parent, FetchList& list) const {
  const u64 number = tree_.summary_of(tier, parent);
  bool are_present = true;
  for_each_tested([&](const Column& column) {
    are_present &= column.want_summaries(number, number + 1, list);
  });
  return are_present;
}

void Needs::for_each_tested(Callback<void(const Column&)> visit) const {
  if (!forest_.hiding.filter) return;
  for (const KeySource& source : forest_.hiding.filter->sources) {
    if (source.columns) visit(source.columns->open(segment_));
  }
}

}  // namespace kd
