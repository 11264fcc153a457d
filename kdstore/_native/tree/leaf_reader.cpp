#include "tree/leaf_reader.hpp"

namespace kd {

const void* LeafReader::decode(const Tree& tree, const Leaf& leaf) {
  // A call that reads fewer would take longer to make the cache than it could save.
  constexpr size_t kDecodedBeforeCaching = 64;
  const size_t points = (tree.count >> tree.depth) + 1, needed = tree.encoded->room_for(points);
  if (++decoded_ == kDecodedBeforeCaching || points > most_points_ || needed > point_bytes_) {
    point_bytes_ = std::max(point_bytes_, needed), most_points_ = std::max(most_points_, points);
    slot_bytes_ = point_bytes_ + (most_points_ + kLanes) * sizeof(u64);
    const size_t most = decoded_ < kDecodedBeforeCaching ? 0 : cache_bytes_ / slot_bytes_;
    const size_t slots = size_t{1} << highest_bit(most | 1);
    if (slots > 1) tags_ = (many_tags_ = Buffer<Tag>(slots)).get();
    std::fill_n(tags_, slots, Tag{});
    last_slot_ = slots - 1, bytes_ = Buffer<u8>(slots * slot_bytes_);
  }
  tree.open_leaf(leaf.number);
  const size_t slot = leaf.number & last_slot_;
  tree.encoded->decode(leaf, bytes_in(slot));
  tags_[slot] = {tree.encoded.get(), leaf.number, false};
  return bytes_in(slot);
}

void read_points(const Tree& tree, const u64* positions, size_t count,
                 Callback<void(size_t, const double*)> found) {
  // So many are asked for together, and their cache misses overlap.
  constexpr size_t kAbreast = 16;
  LeafReader reader;
  Leaf leaves[kAbreast + 1], last = {};
  double few[8];
  std::vector<double> many(tree.dims > int(std::size(few)) ? tree.dims : 0);
  double* const point = many.empty() ? few : many.data();
  for (size_t first = 0; first < count; first += kAbreast) {
    const size_t size = std::min(kAbreast, count - first);
    u64 own[kAbreast];
    leaves[0] = last;
    for (size_t i = 0; i < size; ++i) {
      own[i] = read_once(positions + first + i);
      if (own[i] < tree.count && own[i] - last.begin >= last.count) {
        tree.prefetch_point(last = tree.leaf_at(tree.leaf_holding(own[i])), own[i]);
      }
      leaves[i + 1] = last;
    }
    for (size_t i = 0; i < size; ++i) {
      if (own[i] >= tree.count) continue;
      // A second point in a row from one leaf repays decoding it all.
      const Leaf& leaf = leaves[i + 1];
      leaves[i].count&& leaves[i].number == leaf.number
          ? reader.copy_point(tree, leaf, own[i], point)
          : tree.read_point(leaf, own[i], point);
      found(first + i, point);
    }
  }
}

}  // namespace kd
