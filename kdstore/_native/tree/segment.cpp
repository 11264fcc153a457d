#include "tree/segment.hpp"

#include <numeric>

#include "base/buffer.hpp"
#include "tree/fit.hpp"

namespace kd {
namespace {

template <class Row>
u64 kept_among(const Row* rows, u64 count, u64 last_row, KeptRows kept) {
  u64 bits = 0;
  for (u64 i = 0; i < count; ++i) {
    bits |= u64{kept.has(std::min<u64>(read_once(rows + i), last_row))} << i;
  }
  return bits;
}

// A bit for each of up to 64 positions, whose rows have been checked.
u64 live_and_kept(const Tree& tree, u64 first, u64 count, KeptRows kept) {
  u64 bits = first_bits(count);
  if (tree.live) bits &= tree.live.from(first);
  if (!kept.bits) return bits;
  const auto kept_in = [&](auto row) {
    return kept_among(static_cast<const decltype(row)*>(tree.rows) + first, count,
                      tree.row_limit - 1, kept);
  };
  return bits & (tree.wide_rows ? kept_in(u64{}) : kept_in(u32{}));
}

// Calls visit(position) for each live one.
template <class Visit>
KD_INLINE void for_each_live(const LiveFlags& live, u64 begin, u64 end, Visit visit) {
  for (; begin < end; begin += 64) {
    for (u64 bits = live.from(begin) & first_bits(end - begin); bits; bits &= bits - 1) {
      visit(begin + lowest_bit(bits));
    }
  }
}

template <class T>
size_t read_leaves(const Tree& tree, u64 begin, u64 end, i64* rows, double* points) {
  const int dims = tree.dims;
  size_t found = 0;
  for (u64 leaf = begin < end ? tree.leaf_holding(begin) : 0; begin < end; ++leaf) {
    tree.open_leaf(leaf);
    const u64 first = tree.leaf_start(leaf), size = tree.leaf_start(leaf + 1) - first;
    const T* columns = tree.leaf_points<T>(first);
    // Each is written, and a dead one then written over, which takes no branch.
    for (const u64 stop = std::min(end, first + size); begin < stop; ++begin) {
      rows[found] = tree.clamped_row(begin);
      for (int axis = 0; axis < dims; ++axis)
        points[found * dims + axis] = columns[axis * size + begin - first];
      found += tree.is_live(begin);
    }
  }
  return found;
}

// Copies the boxes of a group of leaves, and refits those that have lost points.
template <class T, class Row>
void fit_leaves(const Tree& whole, const Tree& part, u64 parent) {
  const int tier = whole.leaf_tier, dims = whole.dims;
  const u64 group = whole.first_group[tier] + parent;
  whole.check_boxes(group);
  std::copy_n(whole.group_boxes<T>(group), dims * 2 * kLanes, part.group_boxes<T>(group));
  for (u64 leaf = parent * kLanes; leaf < std::min(whole.leaves(), (parent + 1) * kLanes); ++leaf) {
    Row& least_row = static_cast<Row*>(part.least_rows)[whole.slot_of(tier, leaf)];
    least_row = whole.least_row(group, leaf % kLanes);
    const u64 fitted_dead = whole.live.has_loose_boxes ? 0 : whole.dead_count(tier, leaf);
    if (part.dead_count(tier, leaf) == fitted_dead) continue;
    if (part.live_count(tier, leaf)) whole.open_leaf(leaf);
    const u64 begin = whole.leaf_start(leaf), size = whole.leaf_start(leaf + 1) - begin;
    least_row = ~Row{0};
    for_each_live(part.live, begin, begin + size,
                  [&](u64 position) { least_row = std::min<Row>(least_row, whole.row(position)); });
    T* box = part.group_boxes<T>(group) + leaf % kLanes;
    for (int axis = 0; axis < dims; ++axis, box += 2 * kLanes) {
      const T* column = whole.leaf_points<T>(begin) + axis * size;
      Lanes low = kInfinity, high = -kInfinity;
      for (u64 at = 0; at < size; at += kLanes) {
        const unsigned bits = part.live.from(begin + at) & first_bits(size - at) & 0xFF;
        if (!bits) continue;
        const Lanes values = Lanes::load(column + at);
        low = min(low, choose(bits, values, low)), high = max(high, choose(bits, values, high));
      }
      box[0] = least(low) + 0.0, box[kLanes] = greatest(high) + 0.0;
    }
  }
}

struct Boxes {
  Buffer<u8> boxes, least_rows;

  // Gives `part`, a copy of `whole` with fewer live points, boxes of its own.
  void fit(const Tree& whole, Tree& part, Job& job) {
    boxes = Buffer<u8>(part.groups() * kLanes * 2 * part.dims * part.coordinate_bytes());
    least_rows = Buffer<u8>(part.groups() * kLanes * part.row_bytes());
    part.boxes = boxes.get(), part.least_rows = least_rows.get();
    const u64 parents = part.groups() - part.first_group[part.leaf_tier];
    part.with_types([&](auto coordinate, auto row) {
      job.for_each_slice(parents, 256, [&](size_t parent, size_t end) {
        for (; parent < end; ++parent) {
          fit_leaves<decltype(coordinate), decltype(row)>(whole, part, parent);
        }
      });
    });
    for (int tier = part.leaf_tier; tier--;) fit_boxes(part, tier, 0, part.nodes_in(tier), job);
  }
};

// What a segment's flags point to.
struct Flags {
  Buffer<u64> dead, dead_counts;
  Boxes searched, own;

  // A spare word, and one that a load from the very end reads.
  static u64 words_for(const Tree& tree) { return (tree.count + 63) / 64 + 2; }

  // Flags the points that are dead in `tree` or not kept. Returns how many they are.
  u64 flag_others(const Tree& tree, KeptRows kept, Job& job) {
    const u64 words = words_for(tree) - 2;
    dead = Buffer<u64>(words + 2), dead_counts = Buffer<u64>(tree.groups() * kLanes);
    dead[words] = dead[words + 1] = 0;
    job.for_each_slice(words, 1024, [&](size_t word, size_t end) {
      tree.check_rows(64 * word, std::min<u64>(tree.count, 64 * end));
      for (; word < end; ++word) {
        dead[word] =
            ~live_and_kept(tree, 64 * word, std::min<u64>(64, tree.count - 64 * word), kept);
      }
    });
    std::fill_n(dead_counts.get(), kLanes, 0);
    const LiveFlags live = {dead.get()};
    job.for_each_slice(tree.leaves(), 1 << 14, [&](size_t leaf, size_t end_leaf) {
      for (; leaf < end_leaf; ++leaf) {
        u64& count = dead_counts[tree.slot_of(tree.leaf_tier, leaf)] = 0;
        for (u64 at = tree.leaf_start(leaf), end = tree.leaf_start(leaf + 1); at < end; at += 64) {
          count += count_bits(~live.from(at) & first_bits(end - at));
        }
      }
    });
    const auto total_of = [&](u64 slot) {
      return std::accumulate(&dead_counts[slot], &dead_counts[slot] + kLanes, u64{0});
    };
    for (int tier = tree.leaf_tier; tier--;) {
      for (u64 node = 0; node < tree.nodes_in(tier); ++node) {
        dead_counts[tree.slot_of(tier, node)] = total_of(tree.slot_of(tier + 1, node * kLanes));
      }
    }
    return total_of(0);
  }
};

}  // namespace

Segment with_only(const Segment& whole, KeptRows kept, Job& job) {
  const auto flags = std::make_shared<Flags>();
  Segment part = whole;
  part.live_count = whole.searched.count - flags->flag_others(whole.searched, kept, job);
  if (part.live_count == whole.live_count && !whole.searched.live.has_loose_boxes) return part;
  part.memory = flags;
  part.searched.live = part.own.live = {flags->dead.get(), flags->dead_counts.get()};
  flags->searched.fit(whole.searched, part.searched, job);
  if (whole.has_degrees()) {
    flags->own.fit(whole.own, part.own, job);
  } else {
    part.own.boxes = part.searched.boxes, part.own.least_rows = part.searched.least_rows;
  }
  return part;
}

Deletions::Deletions(const Segment& whole) : rest_(whole) {
  const auto flags = std::make_shared<Flags>();
  flags->dead = Buffer<u64>::of_zeros(Flags::words_for(whole.searched));
  flags->dead_counts = Buffer<u64>::of_zeros(whole.searched.groups() * kLanes);
  dead_ = flags->dead.get(), dead_counts_ = flags->dead_counts.get();
  rest_.memory = flags;
  rest_.searched.live = rest_.own.live = {dead_, dead_counts_, true};
}

void Deletions::add(const i64* positions, size_t count, Job& job) {
  const Tree& tree = rest_.searched;
  Pacer pacer(job);
  u64 leaf = 0, most_in_a_group = 0;
  for (size_t i = 0; i < count; ++i) {
    pacer.step();
    const u64 position = positions[i], bit = u64{1} << position % 64;
    if (position >= tree.count || dead_[position / 64] & bit) {
      tree.blocks.fail("its deletions name position " + std::to_string(position) +
                       ", which it lacks or has lost already");
    }
    dead_[position / 64] |= bit;
    if (position < tree.leaf_start(leaf) || position >= tree.leaf_start(leaf + 1)) {
      leaf = tree.leaf_holding(position);
    }
    u64 node = leaf;
    for (int tier = tree.leaf_tier; tier >= 0; --tier, node /= kLanes) {
      const u64 lost = ++dead_counts_[tree.slot_of(tier, node)];
      if (tier == tree.leaf_tier - 1) most_in_a_group = std::max(most_in_a_group, lost);
    }
  }
  rest_.live_count -= count;
  if (most_in_a_group >= tree.count * kLanes >> tree.depth) {
    rest_.searched.live.has_dead_subtrees = rest_.own.live.has_dead_subtrees = true;
  }
}

size_t filter_bytes(const Segment& whole) {
  const Tree& tree = whole.searched;
  const int trees = 1 + whole.has_degrees();
  const size_t box_bytes = 2 * tree.dims * tree.coordinate_bytes() + tree.row_bytes();
  return tree.count / 8 + tree.groups() * kLanes * (sizeof(u64) + trees * box_bytes);
}

size_t read_live_points(const Segment& segment, u64 begin, u64 end, KeptRows kept, i64* rows,
                        double* points) {
  const Tree& tree = segment.own;
  if (!kept.bits) {
    return tree.with_coordinate_type(
        [&](auto type) { return read_leaves<decltype(type)>(tree, begin, end, rows, points); });
  }
  tree.check_rows(begin, end);
  // Few may be kept, so their positions come first and their coordinates are fetched ahead.
  struct Found {
    u64 leaf, position;
  };
  std::vector<Found> found;
  found.reserve(end - begin);
  u64 leaf = begin < end ? tree.leaf_holding(begin) : 0;
  for (; begin < end; begin += 64) {
    u64 bits = live_and_kept(tree, begin, std::min<u64>(64, end - begin), kept);
    for (; bits; bits &= bits - 1) {
      const u64 position = begin + lowest_bit(bits);
      while (tree.leaf_start(leaf + 1) <= position) ++leaf;
      rows[found.size()] = tree.clamped_row(position);
      found.push_back({leaf, position});
    }
  }
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < found.size(); ++i) {
    if (i + kAhead < found.size())
      tree.prefetch_point(found[i + kAhead].leaf, found[i + kAhead].position);
    tree.open_leaf(found[i].leaf);
    tree.copy_point(found[i].leaf, found[i].position, points + i * tree.dims);
  }
  return found.size();
}

}  // namespace kd
