#include "tree/leaf_reader.hpp"

namespace kd {

const void* LeafReader::decode(const Tree& tree, const Leaf& leaf) {
  // A call that reads fewer would take longer to make the cache than it could save.
  constexpr size_t kDecodedBeforeCaching = 64;
  const size_t needed = tree.encoded->room_for((tree.count >> tree.depth) + 1);
  if (++decoded_ == kDecodedBeforeCaching || needed > slot_bytes_) {
    slot_bytes_ = std::max(slot_bytes_, needed);
    const size_t most = decoded_ < kDecodedBeforeCaching ? 0 : cache_bytes_ / slot_bytes_;
    const size_t slots = size_t{1} << highest_bit(most | 1);
    if (slots > 1) tags_ = (many_tags_ = Buffer<Tag>(slots)).get();
    std::fill_n(tags_, slots, Tag{});
    last_slot_ = slots - 1, bytes_ = Buffer<u8>(slots * slot_bytes_);
  }
  tree.open_leaf(leaf.number);
  const size_t slot = leaf.number & last_slot_;
  tree.encoded->decode(leaf, bytes_in(slot));
  tags_[slot] = {tree.encoded.get(), leaf.number};
  return bytes_in(slot);
}

}  // namespace kd
