#include "tree/segment.hpp"

#include <numeric>

#include "base/buffer.hpp"
#include "base/simd.hpp"
#include "tree/fit.hpp"
#include "tree/leaf_reader.hpp"

namespace kd {
namespace {

// A bit for each of up to 64 positions.
u64 live_and_kept(const Tree& tree, u64 first, u64 count, KeptRows kept) {
  u64 bits = first_bits(count), kept_bits = 0, rows[64];
  if (tree.live) bits &= tree.live.from(first);
  if (!kept.bits) return bits;
  tree.read_rows(first, count, rows);
  for (u64 i = 0; i < count; ++i) kept_bits |= u64{kept.has(rows[i])} << i;
  return bits & kept_bits;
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
  const u64 start = begin;
  size_t found = 0;
  LeafReader reader;
  tree.read_rows(begin, end - begin, reinterpret_cast<u64*>(rows));
  for (u64 number = begin < end ? tree.leaf_holding(begin) : 0; begin < end; ++number) {
    const Leaf leaf = tree.leaf_at(number);
    const T* columns = reader.points<T>(tree, leaf);
    // Each is written, and a dead one then written over, which takes no branch.
    for (const u64 stop = std::min<u64>(end, leaf.begin + leaf.count); begin < stop; ++begin) {
      rows[found] = rows[begin - start];
      for (int axis = 0; axis < dims; ++axis)
        points[found * dims + axis] = columns[axis * leaf.count + begin - leaf.begin];
      found += tree.is_live(begin);
    }
  }
  return found;
}

// Copies the boxes of a group of leaves, and refits those that have lost points.
template <class T, class Row>
void fit_leaves(const Tree& whole, const Tree& part, u64 parent, LeafReader& reader) {
  const int tier = whole.leaf_tier, dims = whole.dims;
  const u64 group = whole.open_group(tier, parent);
  whole.open_least_rows(group);
  std::copy_n(whole.group_boxes<T>(group), dims * 2 * kLanes, part.group_boxes<T>(group));
  for (u64 leaf = parent * kLanes; leaf < std::min(whole.leaves(), (parent + 1) * kLanes); ++leaf) {
    Row& least_row = static_cast<Row*>(part.least_rows)[whole.slot_of(tier, leaf)];
    least_row = whole.least_row(group, leaf % kLanes);
    const u64 fitted_dead = whole.live.has_loose_boxes ? 0 : whole.dead_count(tier, leaf);
    if (part.dead_count(tier, leaf) == fitted_dead) continue;
    const auto [number, begin, size] = whole.leaf_at(leaf);
    const T* columns =
        part.live_count(tier, leaf) ? reader.points<T>(whole, {number, begin, size}) : nullptr;
    least_row = ~Row{0};
    for_each_live(part.live, begin, begin + size,
                  [&](u64 position) { least_row = std::min<Row>(least_row, whole.row(position)); });
    T* box = part.group_boxes<T>(group) + leaf % kLanes;
    for (int axis = 0; axis < dims; ++axis, box += 2 * kLanes) {
      Lanes low = kInfinity, high = -kInfinity;
      for (u64 at = 0; at < size; at += kLanes) {
        const unsigned bits = part.live.from(begin + at) & first_bits(size - at) & 0xFF;
        if (!bits) continue;
        const Lanes values = Lanes::load(columns + axis * size + at);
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
    part.use_boxes(boxes.get(), least_rows.get());
    const u64 parents = part.groups() - part.first_group[part.leaf_tier];
    part.with_types([&](auto coordinate, auto row) {
      job.for_each_slice(parents, 256, [&](size_t parent, size_t end) {
        for (LeafReader reader; parent < end; ++parent) {
          fit_leaves<decltype(coordinate), decltype(row)>(whole, part, parent, reader);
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
  static u64 words_for(u64 count) { return (count + 63) / 64 + 2; }

  // Flags the points that are dead in `tree` or not kept. Returns how many they are.
  u64 flag_others(const Tree& tree, KeptRows kept, Hide hide, Job& job) {
    const u64 words = words_for(tree.count) - 2;
    dead = Buffer<u64>(words + 2), dead_counts = Buffer<u64>(tree.groups() * kLanes);
    dead[words] = dead[words + 1] = 0;
    job.for_each_slice(words, kMostHidden / 64, [&](size_t first, size_t end) {
      for (size_t word = first; word < end; ++word) {
        dead[word] =
            ~live_and_kept(tree, 64 * word, std::min<u64>(64, tree.count - 64 * word), kept);
      }
      hide(64 * first, std::min<u64>(64 * end, tree.count), &dead[first]);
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

Segment with_only(const Segment& whole, KeptRows kept, Hide hide, Job& job) {
  const auto flags = std::make_shared<Flags>();
  Segment part = whole;
  part.live_count = whole.searched.count - flags->flag_others(whole.searched, kept, hide, job);
  if (part.live_count == whole.live_count && !whole.searched.live.has_loose_boxes) return part;
  part.memory = flags;
  part.searched.live = part.own.live = {flags->dead.get(), flags->dead_counts.get()};
  flags->searched.fit(whole.searched, part.searched, job);
  if (whole.has_degrees()) {
    flags->own.fit(whole.own, part.own, job);
  } else {
    part.own.use_boxes(part.searched.boxes, part.searched.least_rows);
  }
  return part;
}

Deletions::Deletions(const Segment& whole) : whole_(whole), rest_(whole) {
  const auto flags = std::make_shared<Flags>();
  flags->dead = Buffer<u64>::of_zeros(Flags::words_for(whole.slots()));
  flags->dead_counts = Buffer<u64>::of_zeros(whole.searched.groups() * kLanes);
  dead_ = flags->dead.get(), dead_counts_ = flags->dead_counts.get();
  rest_.memory = flags;
  rest_.searched.live = rest_.own.live = {dead_, dead_counts_, true};
}

void Deletions::add(const i64* slots, size_t count, Job& job) {
  const Tree& tree = rest_.searched;
  Pacer pacer(job);
  u64 leaf = 0, most_in_a_group = 0;
  for (size_t i = 0; i < count; ++i) {
    pacer.step();
    const u64 position = slots[i], bit = u64{1} << position % 64;
    if (position >= rest_.slots() || dead_[position / 64] & bit) {
      tree.blocks.fail("its deletions name position " + std::to_string(position) +
                       ", which it lacks or has lost already");
    }
    dead_[position / 64] |= bit;
    if (position >= tree.count) continue;
    --rest_.live_count;
    if (position < tree.leaf_start(leaf) || position >= tree.leaf_start(leaf + 1)) {
      leaf = tree.leaf_holding(position);
    }
    u64 node = leaf;
    for (int tier = tree.leaf_tier; tier >= 0; --tier, node /= kLanes) {
      const u64 lost = ++dead_counts_[tree.slot_of(tier, node)];
      if (tier == tree.leaf_tier - 1) most_in_a_group = std::max(most_in_a_group, lost);
    }
  }
  if (most_in_a_group >= tree.count * kLanes >> tree.depth) {
    rest_.searched.live.has_dead_subtrees = rest_.own.live.has_dead_subtrees = true;
  }
}

Segment Deletions::rest() const {
  Segment rest = rest_;
  // A query within a hole is about as far from all of its edge, and would enter every loose box
  // there.
  if (rest.searched.live.has_dead_subtrees && !rest.body.origin)
    rest.searched.tighten_boxes_of(whole_.searched);
  return rest;
}

size_t flag_bytes(const Segment& whole) {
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
  // Few may be kept, so their positions come first and their coordinates are fetched ahead.
  std::vector<u64> found;
  found.reserve(end - begin);
  for (; begin < end; begin += 64) {
    u64 bits = live_and_kept(tree, begin, std::min<u64>(64, end - begin), kept);
    for (; bits; bits &= bits - 1) found.push_back(begin + lowest_bit(bits));
  }
  read_points(tree, found.data(), found.size(), [&](size_t i, const double* point) {
    std::copy_n(point, tree.dims, points + i * tree.dims), rows[i] = tree.clamped_row(found[i]);
  });
  return found.size();
}

}  // namespace kd
