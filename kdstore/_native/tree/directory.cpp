#include "tree/directory.hpp"

#include <cmath>
#include <numeric>
#include <tuple>

#include "base/simd.hpp"

namespace kd {
namespace {

using Segments = std::vector<u32>;

class Splitter {
 public:
  Splitter(int dims, const double* boxes) : dims_(dims), boxes_(boxes) {}

  // Moves about half to the result, where the two overlap least. Shards that were cut from one
  // space by planes so come apart along those planes.
  Segments split(Segments& segments) const {
    const size_t count = segments.size();
    std::tuple<double, size_t, int, size_t> best = {kInfinity, count, 0, count / 2};
    for (const int axis : widest_axes(segments)) {
      sort_along(segments, axis);
      std::vector<double> later_low(count + 1, kInfinity);
      for (size_t i = count; i--;)
        later_low[i] = std::min(later_low[i + 1], low(segments[i], axis));
      double reach = -kInfinity;
      for (size_t cut = 1; cut < count; ++cut) {
        reach = std::max(reach, high(segments[cut - 1], axis));
        const size_t smaller = std::min(cut, count - cut);
        if (4 * smaller < count) continue;
        const double overlap = std::max(0.0, reach - later_low[cut]);
        best = std::min(
            best, {overlap ? overlap / (reach - later_low[0]) : 0, count - 2 * smaller, axis, cut});
      }
    }
    const auto [overlap, imbalance, axis, cut] = best;
    sort_along(segments, axis);
    Segments upper(segments.begin() + cut, segments.end());
    segments.resize(cut);
    return upper;
  }

 private:
  static constexpr int kAxesTried = 4;

  double low(u32 segment, int axis) const { return boxes_[size_t{segment} * 2 * dims_ + axis]; }
  double high(u32 segment, int axis) const { return low(segment, dims_ + axis); }
  double centre(u32 segment, int axis) const {
    const double middle = low(segment, axis) / 2 + high(segment, axis) / 2;
    return std::isnan(middle) ? 0 : middle;  // from a forged file; it would break a sort
  }

  void sort_along(Segments& segments, int axis) const {
    std::sort(segments.begin(), segments.end(), [&](u32 a, u32 b) {
      return std::pair(centre(a, axis), a) < std::pair(centre(b, axis), b);
    });
  }

  std::vector<int> widest_axes(const Segments& segments) const {
    std::vector<double> widths(dims_);
    for (int axis = 0; axis < dims_; ++axis) {
      double first = kInfinity, last = -kInfinity;
      for (const u32 segment : segments) {
        first = std::min(first, centre(segment, axis)),
        last = std::max(last, centre(segment, axis));
      }
      widths[axis] = last > first ? last - first : 0;
    }
    std::vector<int> axes;
    while (axes.size() < size_t(std::min(dims_, kAxesTried))) {
      axes.push_back(std::max_element(widths.begin(), widths.end()) - widths.begin());
      widths[axes.back()] = -1;
    }
    return axes;
  }

  const int dims_;
  const double* const boxes_;
};

}  // namespace

Directory::Directory(int dims, const double* boxes, const std::vector<u64>& sizes)
    : dims_(dims), slots_(sizes.size()) {
  Segments filled;
  for (u32 segment = 0; segment < sizes.size(); ++segment) {
    if (sizes[segment]) filled.push_back(any_segment_ = segment);
  }
  add_group(filled, {}, boxes, sizes);
  apart_.resize(sizes.size());
  for (const u32 segment : filled) {
    apart_[segment] = !meets_another(segment, boxes + size_t{segment} * 2 * dims, 0);
  }
}

bool Directory::meets_another(u32 segment, const double* box, u32 group) const {
  unsigned lanes = groups_[group].lanes;
  const double* ends = boxes(group);
  for (int axis = 0; axis < dims_; ++axis, ends += 2 * kLanes) {
    lanes &= (Lanes::load(ends) < box[dims_ + axis]) & (box[axis] < Lanes::load(ends + kLanes));
  }
  for (; lanes; lanes &= lanes - 1) {
    const Entry entry = groups_[group].entries[lowest_bit(lanes)];
    if (entry.is_segment ? entry.number != segment : meets_another(segment, box, entry.number))
      return true;
  }
  return false;
}

u32 Directory::add_group(Segments segments, Slot parent, const double* boxes,
                         const std::vector<u64>& sizes) {
  std::vector<Segments> parts;
  if (!segments.empty()) parts.push_back(std::move(segments));
  while (!parts.empty() && parts.size() < kLanes) {
    Segments& most = *std::max_element(parts.begin(), parts.end(),
                                       [](auto& a, auto& b) { return a.size() < b.size(); });
    if (most.size() == 1) break;
    parts.push_back(Splitter(dims_, boxes).split(most));
  }
  // Among boxes that are as near, a search takes the first, and more points give a better bound.
  std::stable_sort(parts.begin(), parts.end(),
                   [&](auto& a, auto& b) { return sizes[a[0]] > sizes[b[0]]; });
  const u32 group = groups_.size();
  groups_.push_back({{}, unsigned(first_bits(parts.size())), parent});
  for (int side = 0; side < 2 * dims_; ++side) {
    boxes_.insert(boxes_.end(), kLanes, side % 2 ? -kInfinity : kInfinity);
  }
  std::vector<double> box(2 * dims_);
  for (int lane = 0; lane < int(parts.size()); ++lane) {
    Entry entry = {parts[lane].size() == 1, parts[lane][0]};
    if (entry.is_segment) {
      slots_[entry.number] = {group, lane};
      std::copy_n(boxes + entry.number * box.size(), box.size(), box.data());
    } else {
      entry.number = add_group(parts[lane], {group, lane}, boxes, sizes);
      read_extent(entry.number, box.data());
    }
    groups_[group].entries[lane] = entry;
    double* ends = &boxes_[size_t{group} * dims_ * 2 * kLanes + lane];
    for (int axis = 0; axis < dims_; ++axis, ends += 2 * kLanes) {
      ends[0] = box[axis], ends[kLanes] = box[dims_ + axis];
    }
  }
  return group;
}

void Directory::read_extent(u32 group, double* out) const {
  for (int axis = 0; axis < dims_; ++axis) {
    out[axis] = least(Lanes::load(boxes(group) + 2 * axis * kLanes)) + 0.0;
    out[dims_ + axis] = greatest(Lanes::load(boxes(group) + (2 * axis + 1) * kLanes)) + 0.0;
  }
}

inline unsigned Directory::lanes_holding(const double* point, u32 group) const {
  unsigned inside = groups_[group].lanes;
  const double* ends = boxes(group);
  for (int axis = 0; axis < dims_; ++axis, ends += 2 * kLanes) {
    inside &= (Lanes::load(ends) <= point[axis]) & (point[axis] <= Lanes::load(ends + kLanes));
  }
  return inside;
}

void Directory::for_each_holding(const double* point, Callback<void(u32)> visit, u32 group) const {
  for (unsigned lanes = lanes_holding(point, group); lanes; lanes &= lanes - 1) {
    const Entry entry = groups_[group].entries[lowest_bit(lanes)];
    entry.is_segment ? visit(entry.number) : for_each_holding(point, visit, entry.number);
  }
}

u32 Directory::nearest_segment(const double* point) const {
  // Mostly the point is in a box at every level, which takes fewer steps to find.
  for (Entry entry = {false, 0};;) {
    const unsigned inside = lanes_holding(point, entry.number);
    if (!inside) break;
    entry = groups_[entry.number].entries[lowest_bit(inside)];
    if (entry.is_segment) return entry.number;
  }
  Nearest nearest = {any_segment_, kInfinity};
  approach(point, 0, nearest);
  return nearest.segment;
}

// It only says where to look first, so it may ignore periods and norms.
void Directory::approach(const double* point, u32 group, Nearest& nearest) const {
  Lanes keys = 0.0;
  const double* ends = boxes(group);
  for (int axis = 0; axis < dims_; ++axis, ends += 2 * kLanes) {
    const Lanes below = Lanes::load(ends) - point[axis];
    keys = keys + max(max(below, point[axis] - Lanes::load(ends + kLanes)), 0.0);
  }
  for (unsigned lanes = groups_[group].lanes; (lanes &= keys < nearest.key);) {
    const double key = least(choose(lanes, keys, kInfinity));
    const int lane = lowest_bit((keys <= key) & lanes);
    const Entry entry = groups_[group].entries[lane];
    if (entry.is_segment) {
      nearest = {entry.number, key};
      return;
    }
    approach(point, entry.number, nearest);
    lanes ^= 1u << lane;
  }
}

}  // namespace kd
