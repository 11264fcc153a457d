// The first stage of a build, which splits large nodes until each fits a core's cache.
//
// Keys go to and fro between the two halves of the tree's own section of points, which is not
// needed until the second stage. Each split is done in slices, so threads can share even the root.
#pragma once

#include "build/splitting.hpp"

namespace kd {

template <class T, class Row>
class LargeNodes {
 public:
  LargeNodes(const Build<T, Row>& build, const BuildNode& root, int end_level)
      : build_(build),
        job_(build.job),
        root_(root),
        end_level_(end_level),
        spare_places_(root.count) {}

  // Leaves the places of each node of the last level in its part of the rows.
  void split() const {
    const Columns<Row> points = points_of(root_);
    job_.for_each_slice(root_.count, 16 * kSlice, [&](size_t begin, size_t end) {
      std::iota(points.places + begin, points.places + end, Row(begin));
    });
    std::vector<Split> splits;
    const Keying keying = build_.keying_for(root_, points.places);
    job_.for_each_slice(root_.count, kSlice, [&](size_t begin, size_t end) {
      keying.write<T>(build_.source, points.from(begin), end - begin);
    });
    splits.emplace_back(*this, root_, keying);
    while (!splits.empty() && is_worth_sharing(splits)) splits = split_together(splits);
    job_.for_each(splits.size(), [&](size_t i) { split_alone(splits[i].node, splits[i].keying); });
  }

 private:
  static constexpr size_t kSlice = 1 << 15;

  // One node's split. Each step that takes a slice may run on any thread.
  struct Split {
    Split(const LargeNodes& owner, const BuildNode& node, const Keying& keying)
        : owner(owner), node(node), keying(keying), points(owner.points_of(node)) {}

    size_t slices() const { return std::max<size_t>(1, node.count / kSlice); }
    size_t size_of(size_t slice) const {
      return slice + 1 < slices() ? kSlice : node.count - slice * kSlice;
    }
    const Key* keys_of(size_t slice) const { return points.column(column) + slice * kSlice; }

    // Chooses the column, and from a sample two keys that very likely lie round its median.
    void begin() {
      while ((column = keying.column_for(points, node.count, node.level)) == Keying::kTooCoarse) {
        keying = owner.build_.keying_for(node, points.places);
        for (size_t slice = 0; slice < slices(); ++slice, owner.job_.poll()) {
          keying.write<T>(owner.build_.source, points.from(slice * kSlice), size_of(slice));
        }
      }
      constexpr size_t kMostSamples = 8192;
      const size_t samples = std::min<size_t>(node.count / 32, kMostSamples);
      const size_t step = node.count / samples, margin = 1.25 * std::sqrt(samples);
      Key sample[kMostSamples];
      for (size_t i = 0; i < samples; ++i) sample[i] = keys_of(0)[i * step + scatter(i, step)];
      low = key_at_rank(sample, samples, samples / 2 - margin);
      high = key_at_rank(sample, samples, samples / 2 + margin);
      tallies.resize(slices() + 1);
      goes_left = Buffer<u32>(node.count / kKeysAtOnce + 1),
      tied = Buffer<u32>(node.count / kKeysAtOnce + 1);
    }

    // The children's part of the keys is still free.
    Key* sliver_of(size_t slice) const {
      return owner.points_of(owner.build_.child(node, 0)).keys + slice * kSlice;
    }

    void keep_sliver(size_t slice) {
      const Key* keys = keys_of(slice);
      const size_t whole = size_of(slice) / kKeysAtOnce * kKeysAtOnce;
      const Key first = low, last = high;
      Key *const start = sliver_of(slice), *end = start;
      size_t below = 0;
      for (size_t at = 0; at < whole; at += kKeysAtOnce) {
        const u32 smaller = bits_below(keys + at, first),
                  within = bits_below(keys + at, last + 1) & ~smaller;
        below += count_bits(smaller);
        KD_UNROLLED(i, 4) {
          store(chosen_first(eight_at(keys + at + kLanes * i), u8(within >> kLanes * i)), end);
          end += count_bits(u8(within >> kLanes * i));
        }
      }
      for (size_t at = whole; at < size_of(slice); ++at) {
        below += keys[at] < first, *end = keys[at], end += keys[at] >= first && keys[at] <= last;
      }
      tallies[slice] = {below, size_t(end - start)};
    }

    void find_median() {
      size_t rank = node.count / 2, kept = 0;
      for (const Tally& tally : tallies) rank -= tally.left, kept += tally.kept;
      if (rank >= kept) return void(median = key_at_rank(keys_of(0), node.count, node.count / 2));
      if (low == high) return void(median = low);
      std::vector<Key> sliver(kKeysAtOnce);
      sliver.reserve(kKeysAtOnce + kept);
      for (size_t i = 0; i < slices(); ++i)
        sliver.insert(sliver.end(), sliver_of(i), sliver_of(i) + tallies[i].kept);
      median = key_at_rank(&sliver[kKeysAtOnce], kept, rank);
    }

    void mark(size_t slice) {
      const size_t word = slice * kSlice / kKeysAtOnce;
      mark_sides(keys_of(slice), size_of(slice), median, &goes_left[word], &tied[word]);
    }

    void settle_ties() {
      const Build<T, Row>& build = owner.build_;
      const int axis = keying.axis_of(column);
      Ties<T, Row> ties(build.source, build.tree.dims, build.job);
      build.record_split(node, axis,
                         ties.settle(points.places, node.count, axis, build.child(node, 0).count,
                                     goes_left.get(), tied.get()));
      for (size_t slice = 0, word = 0, lefts = 0; slice < slices(); ++slice) {
        for (; word < slice * kSlice / kKeysAtOnce; ++word) lefts += count_bits(goes_left[word]);
        tallies[slice].left = lefts;
      }
      tallies.back().left = build.child(node, 0).count;
    }

    void move(size_t slice) {
      const size_t first = slice * kSlice, lefts = tallies[slice].left;
      const int width = node.level + 1 < owner.end_level_ ? keying.width() : 0;
      partition<true>(points.from(first), width, size_of(slice), tallies[slice + 1].left - lefts,
                      &goes_left[first / kKeysAtOnce],
                      owner.points_of(owner.build_.child(node, 0)).from(lefts),
                      owner.points_of(owner.build_.child(node, 1)).from(first - lefts));
    }

    // Calls whole(step) for each step that is taken once, and sliced(step) for the others.
    template <class Whole, class Sliced>
    static void for_each_step(Whole whole, Sliced sliced) {
      whole(&Split::begin), sliced(&Split::keep_sliver), whole(&Split::find_median);
      sliced(&Split::mark), whole(&Split::settle_ties), sliced(&Split::move);
    }

    struct Tally {
      size_t left;  // keys below the sliver; later, points of earlier slices that go left
      size_t kept;
    };

    const LargeNodes& owner;
    const BuildNode node;
    Keying keying;
    const Columns<Row> points;
    int column = 0;
    Key low = 0, high = 0, median = 0;
    std::vector<Tally> tallies;
    Buffer<u32> goes_left, tied;
  };

  Columns<Row> points_of(const BuildNode& node) const {
    const bool is_spare = (end_level_ - node.level) % 2;
    const size_t width = std::min(build_.tree.dims, Keying::kMostWidth);
    Key* keys = reinterpret_cast<Key*>(build_.tree.template leaf_points<T>(root_.begin));
    const Columns<Row> all = {keys + is_spare * width * root_.count, root_.count,
                              is_spare ? spare_places_.get() : build_.rows_of(root_)};
    return all.from(node.begin - root_.begin);
  }

  // Near the root there are too few nodes to share out evenly.
  bool is_worth_sharing(const std::vector<Split>& splits) const {
    const size_t workers = job_.workers();
    return workers > 1 && splits.size() < (splits.size() % workers ? 4 : 2) * workers &&
           root_.count >= 2 * kSlice;
  }

  std::vector<Split> split_together(std::vector<Split>& splits) const {
    const size_t most = splits[0].slices() + 1;
    Split::for_each_step(
        [&](auto step) { job_.for_each(splits.size(), [&](size_t i) { (splits[i].*step)(); }); },
        [&](auto step) {
          job_.for_each(splits.size() * most, [&](size_t i) {
            if (i % most < splits[i / most].slices()) (splits[i / most].*step)(i % most);
          });
        });
    std::vector<Split> children;
    for (size_t i = 0; splits[0].node.level + 1 < end_level_ && i < 2 * splits.size(); ++i) {
      children.emplace_back(*this, build_.child(splits[i / 2].node, i % 2), splits[i / 2].keying);
    }
    return children;
  }

  void split_alone(const BuildNode& node, const Keying& keying) const {
    Split split(*this, node, keying);
    Split::for_each_step([&](auto step) { (split.*step)(); },
                         [&](auto step) {
                           for (size_t slice = 0; slice < split.slices(); ++slice) {
                             if (slice % 16 == 1) job_.poll();
                             (split.*step)(slice);
                           }
                         });
    if (node.level + 1 == end_level_) return;
    for (const int side : {0, 1}) split_alone(build_.child(node, side), split.keying);
  }

  const Build<T, Row>& build_;
  Job& job_;
  const BuildNode root_;
  const int end_level_;
  const Buffer<Row> spare_places_;
};

}  // namespace kd
