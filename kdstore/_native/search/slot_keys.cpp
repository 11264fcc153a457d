#include "search/slot_keys.hpp"

#include <numeric>

#include "base/simd.hpp"
#include "tree/flag_keys.hpp"

namespace kd {
namespace {

constexpr size_t kMostHoldersOfLabels = 256;

BlockBits flag_block(const KeyRange& range, const i64* keys, size_t count) {
  const u64 later = count > 64 ? flag_keys(range, keys + 64, count - 64) : 0;
  return BlockBits{later} << 64 | flag_keys(range, keys, std::min<size_t>(count, 64));
}

}  // namespace

void SlotKeys::read(const Holder& holder, u64 number, Block& out) {
  const u64 first = number * kBlockSlots;
  const size_t count = std::min<u64>(kBlockSlots, holder.slots - first);
  out.gaps = 0;
  if (source_.columns) return read_column(holder, first, count, out);
  std::fill_n(out.keys, count, 0);
  if (source_.kind == KeySource::kAxis) {
    const size_t placed = holder.tree && first < holder.tree->count
                              ? std::min<u64>(count, holder.tree->count - first)
                              : 0;
    if (placed) read_axis(*holder.tree, first, placed, out);
    if (placed < kBlockSlots) out.gaps = ~BlockBits{0} << placed;
    return;
  }
  const u64 start = first_place_in(holder.number) + first;
  if (source_.kind == KeySource::kPlace) return std::iota(out.keys, out.keys + count, start);
  auto place = std::lower_bound(source_.places.begin(), source_.places.end(), start);
  for (; place != source_.places.end() && *place < start + count; ++place) {
    out.keys[*place - start] = 1;
  }
}

void SlotKeys::read_column(const Holder& holder, u64 first, size_t count, Block& out) {
  const Column& column = source_.columns->open(holder.number);
  if (column.slots != holder.slots) column.body.fail("column " + column.name + " has other slots");
  if (!column.gaps.is_zero()) {
    column.gaps.read(first, count, reinterpret_cast<u64*>(out.keys));
    out.gaps = flag_block({kNoGap, kNoGap, true}, out.keys, count);
  }
  if (source_.kind == KeySource::kGaps) return void(std::fill_n(out.keys, count, 0));
  if (column.has_text() && !column.width) {
    i64 ends[kBlockSlots + 1];
    return source_.lookup->write_places(column.texts(first, count, ends), out.keys);
  }
  column.read_words(first, count, reinterpret_cast<u64*>(out.keys));
  if (column.has_text()) return replace_codes(holder, out.keys, count);
  to_keys(column.kind, column.width, out.keys, count);
  if (column.kind == ValueKind::kFloat)
    out.gaps |= flag_block(KeyRange::of_nans(), out.keys, count);
  if (source_.lookup) source_.lookup->replace_with_places(out.keys, count);
}

// Labels are looked up a block at a time, and only as their codes are met.
void SlotKeys::replace_codes(const Holder& holder, i64* codes, size_t count) {
  const Column& column = source_.columns->opened(holder.number);
  const u64 labels = column.labels();
  if (label_keys_.size() > kMostHoldersOfLabels) label_keys_.clear();
  Buffer<u32>& known = label_keys_[holder.number];
  if (!known.get()) known = Buffer<u32>::of_zeros(labels + 1);
  u32* const keys = known.get();
  for (size_t i = 0; i < count; ++i) {
    const u64 code = codes[i];
    if (KD_UNLIKELY(code >= labels || !keys[code])) {
      if (code >= labels) column.fail_for_code();
      const u64 first = code - code % kBlockSlots,
                size = std::min<u64>(kBlockSlots, labels - first);
      i64 ends[kBlockSlots + 1], places[kBlockSlots];
      source_.lookup->write_places(column.texts(first, size, ends), places);
      for (size_t j = 0; j < size; ++j) keys[first + j] = places[j] + 1;
    }
    codes[i] = keys[code] - 1;
  }
}

void SlotKeys::read_axis(const Tree& tree, u64 first, size_t count, Block& out) {
  if (!leaves_) leaves_ = std::make_unique<LeafReader>();
  leaves_->for_each_point(tree, first, first + count,
                          [&](u64 at, const auto* point, size_t stride) {
                            out.keys[at - first] = key_of_float(point[source_.axis * stride]);
                          });
  if (source_.lookup) source_.lookup->replace_with_places(out.keys, count);
}

Summary SlotKeys::summary(const Holder& holder, int tier, u64 parent) const {
  const Tree& tree = *holder.tree;
  Summary found = {kLeastKey, kGreatestKey, Summary::kHasValues};
  const u64 first = first_place_in(holder.number) + tree.group_start(tier, parent);
  const u64 end = first_place_in(holder.number) + tree.group_start(tier, parent + 1);
  if (source_.kind == KeySource::kPlace) return {i64(first), i64(end - 1), Summary::kHasValues};
  if (source_.kind == KeySource::kListed) {
    const auto next = std::lower_bound(source_.places.begin(), source_.places.end(), first);
    return {0, next != source_.places.end() && *next < end, Summary::kHasValues};
  }
  if (source_.kind == KeySource::kAxis) {
    const unsigned lanes = tier ? 0xFF : first_bits(tree.nodes_in(0));
    tree.with_coordinate_type([&](auto type) {
      const auto* lows = tree.group_boxes<decltype(type)>(tree.open_group(tier, parent)) +
                         2 * source_.axis * kLanes;
      found.least = key_of_float(least(choose(lanes, Lanes::load(lows), kInfinity)));
      found.greatest =
          key_of_float(greatest(choose(lanes, Lanes::load(lows + kLanes), -kInfinity)));
    });
  } else if (const Column& column = source_.columns->open(holder.number);
             column.flags.count() != tree.groups()) {
    found.flags |= Summary::kHasGaps;
  } else {
    const u64 number = tree.summary_of(tier, parent);
    found.flags = column.flags[number];
    if (source_.kind == KeySource::kGaps) return found;
    found.least = column.least[number], found.greatest = column.greatest[number];
  }
  if (source_.lookup) source_.lookup->bound_places(found.least, found.greatest);
  return found;
}

const Column* SlotKeys::labelled(const Holder& holder) const {
  if (source_.kind != KeySource::kValues) return nullptr;
  const Column& column = source_.columns->open(holder.number);
  const bool has_masks = column.masks.count() == Summary::kLabelWords * holder.tree->groups();
  return column.has_text() && column.width && has_masks ? &column : nullptr;
}

Summary::Labels SlotKeys::labels_in(const Holder& holder, const KeyRange& range) {
  const u64 labels = source_.columns->open(holder.number).labels();
  Summary::Labels bits = {};
  for (u64 first = 0; first < labels; first += 64) {
    const size_t count = std::min<u64>(64, labels - first);
    i64 keys[64];
    for (size_t i = 0; i < std::size(keys); ++i) keys[i] = first + i;
    replace_codes(holder, keys, count);
    bits[first / 64 % Summary::kLabelWords] |= flag_keys(range, keys, count);
  }
  return bits;
}

}  // namespace kd
