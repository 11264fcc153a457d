#include "base/fetch_list.hpp"

#include <tuple>

namespace kd {
namespace {

constexpr u64 kMostReadahead = (32 << 20) / kBlockBytes;

// A read that starts where present blocks end is taken for a scan, whose steps grow fourfold.
u64 readahead_at(const Blocks& blocks, u64 first) {
  u64 run = 0;
  while (run < first && 3 * run < kMostReadahead && blocks.is_present(first - run - 1)) ++run;
  return 3 * run;
}

void merge(std::vector<BlockRange>& ranges) {
  const auto key = [](const BlockRange& x) {
    return std::tuple(std::uintptr_t(x.blocks), x.first);
  };
  std::sort(ranges.begin(), ranges.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
  size_t count = 0;
  for (const BlockRange& range : ranges) {
    BlockRange* last = count ? &ranges[count - 1] : nullptr;
    if (last && last->blocks == range.blocks && range.first <= last->end) {
      last->end = std::max(last->end, range.end);
    } else {
      ranges[count++] = range;
    }
  }
  ranges.resize(count);
}

}  // namespace

void for_each_cluster(const u64* slots, size_t count, u64 limit, u64 most_step,
                      Callback<void(u64, u64)> visit) {
  u64 least = limit, end = 0;
  for (size_t i = 0; i < count; ++i) {
    const u64 slot = read_once(slots + i);
    if (slot < limit) least = std::min(least, slot), end = std::max(end, slot + 1);
  }
  if (least >= end) return;
  if (end - least <= count * most_step / 2) return visit(least, end);  // which saves the sort
  std::vector<u64> sorted(slots, slots + count);
  std::sort(sorted.begin(), sorted.end());
  sorted.erase(std::lower_bound(sorted.begin(), sorted.end(), limit), sorted.end());
  for (size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] - sorted[last] <= most_step) ++last;
    visit(sorted[first], sorted[last] + 1);
  }
}

bool FetchList::want(const Blocks& blocks, const void* first, size_t bytes) {
  if (!blocks.origin || !bytes) return true;
  const size_t offset = static_cast<const u8*>(first) - blocks.data(), before = ranges_.size();
  const u64 end = (offset + bytes - 1) / kBlockBytes + 1;
  add_absent(blocks, offset / kBlockBytes, end);
  if (ranges_.size() == before) return true;
  if (!blocks.scattered) add_absent(blocks, end, end + readahead_at(blocks, ranges_[before].first));
  return false;
}

const void* FetchList::peek(const Blocks& blocks, const void* first, size_t bytes) {
  if (want(blocks, first, bytes)) return first;
  const size_t offset = static_cast<const u8*>(first) - blocks.data();
  const std::string_view preview = blocks.origin->preview;
  return offset + bytes <= preview.size() ? preview.data() + offset : nullptr;
}

void FetchList::add(const Absent& absent, unsigned misses) {
  const Blocks& blocks = *absent.blocks;
  // Each miss starts its call again. This growth bounds both the round trips and the excess.
  const u64 extra =
      misses ? 4 * u64{misses - 1} * (misses - 1) + readahead_at(blocks, absent.first) : 0;
  add_absent(blocks, absent.first, absent.end + extra);
  // Whatever their checksums say: a crash may have stored those and lost the bytes.
  for (u64 block = absent.first; block < absent.end; ++block) {
    if (!blocks.is_present(block) || blocks.is_intact(block)) continue;
    ranges_.push_back({&blocks, block, block + 1}), missed_.push_back(ranges_.back());
  }
}

bool FetchList::attempt(Callback<void()> read) {
  try {
    return read(), true;
  } catch (const Absent& absent) {
    return add(absent, 0), false;
  }
}

void FetchList::add_absent(const Blocks& blocks, u64 first, u64 end) {
  for (end = std::min(end, blocks.count()); first < end;) {
    while (first < end && blocks.is_present(first)) ++first;
    const u64 start = first;
    while (first < end && !blocks.is_present(first)) ++first;
    if (start < first) ranges_.push_back({&blocks, start, first});
  }
}

bool FetchList::fetch() {
  if (ranges_.empty()) return false;
  merge(ranges_);
  ranges_[0].blocks->origin->fetch(ranges_);
  // A block whose checksum is stored as zero counts as present only once it has been checked.
  for (const auto& [blocks, first, end] : ranges_) {
    for (u64 block = first; block < end; ++block) {
      if (!blocks->is_present(block)) blocks->confirm(block);
    }
  }
  for (const BlockRange& range : missed_) range.blocks->confirm(range.first);
  ranges_.clear(), missed_.clear();
  return true;
}

void FetchList::fetch_all(Callback<void(FetchList&)> plan) {
  FetchList list;
  do plan(list);
  while (list.fetch());
}

}  // namespace kd
