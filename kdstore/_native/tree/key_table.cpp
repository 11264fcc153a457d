#include "tree/key_table.hpp"

#include <utility>

namespace kd {

u64 KeyValues::hash(size_t i) const {
  constexpr u64 kStart = 0x9E3779B97F4A7C15;
  if (numbers) return mixed(kStart + numbers[i]);
  const std::string_view text = texts[i];
  u64 hash = mixed(kStart + text.size());
  for (size_t at = 0; at < text.size(); at += 8) {
    u64 word = 0;
    at + 8 <= text.size()
        ? void(std::memcpy(&word, text.data() + at, 8))
        : void(std::copy(text.begin() + at, text.end(), reinterpret_cast<char*>(&word)));
    hash = mixed(hash ^ word);
  }
  return hash;
}

KeySearch::KeySearch(KeyValues keys, const u8* missing, u64* places, i64* rows)
    : keys_(keys), places_(places), rows_(rows) {
  sought_.reserve(keys.count);
  for (size_t i = 0; i < keys.count; ++i) {
    if (missing && missing[i]) continue;
    const u64 hash = keys.hash(i);
    sought_.push_back({hash, KeyBuckets::pattern_of(KeyBuckets::mark_of(hash)), i});
  }
}

// Each step is taken for many keys at once, so that their cache misses overlap.
void KeySearch::find_in(const Segment& segment, u32 number, const Column& column, Job& job) {
  const KeyBuckets buckets(column.slots);
  const auto fail = [&] { column.body.fail("the table of key " + column.name + " leads nowhere"); };
  if (column.slots != segment.slots() || column.key_filter.count() != buckets.count) fail();
  Pacer pacer(job);
  Candidates candidates;
  for (size_t first = 0; first < sought_.size(); first += kStep) {
    const size_t size = std::min(kStep, sought_.size() - first);
    u64 own[kStep], starts[kStep], ends[kStep];
    const Sought* likely[kStep];
    for (size_t i = 0; i < size; ++i) own[i] = buckets.bucket_of(sought_[first + i].hash);
    column.key_filter.gather({own, size}, 0, starts);
    size_t count = 0;
    for (size_t i = 0; i < size; ++i) {
      own[count] = own[i], likely[count] = &sought_[first + i];
      count += !(sought_[first + i].pattern & ~starts[i]);
    }
    column.key_starts.gather({own, count}, 0, starts);
    column.key_starts.gather({own, count}, 1, ends);
    for (size_t i = 0; i < count; ++i) {
      if (starts[i] >= ends[i] || ends[i] > column.slots) fail();
      column.key_entries.prefetch(starts[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      column.key_entries.check(starts[i], ends[i]);
      for (u64 at = starts[i]; at < ends[i]; ++at, pacer.step()) {
        const u64 entry = column.key_entries.unchecked(at);
        if ((entry ^ likely[i]->hash) & first_bits(KeyBuckets::kStoredMarkBits)) continue;
        const u64 slot = entry >> KeyBuckets::kStoredMarkBits;
        if (slot >= column.slots) fail();
        if (!segment.own.is_live(slot)) continue;
        candidates.slots[candidates.count] = slot,
        candidates.keys[candidates.count] = likely[i]->key;
        if (++candidates.count == kStep) confirm(segment, number, column, candidates, job);
      }
    }
    pacer.step();
  }
  if (candidates.count) confirm(segment, number, column, candidates, job);
  if (!std::exchange(has_found_, false)) return;
  const auto is_found = [&](const Sought& x) { return places_[x.key] != kNoPlace; };
  sought_.erase(std::remove_if(sought_.begin(), sought_.end(), is_found), sought_.end());
}

void KeySearch::want(const Segment& segment, const Column& column, FetchList& list) const {
  if (!column.body.origin || column.slots != segment.slots()) return;
  const Integers& rows = segment.own.row_numbers;
  const auto want_slots = [&](u64 first, u64 end) {
    column.want(first, end, Depth::kValues, list), rows.want(first, end, Depth::kValues, list);
  };
  if (left() > column.slots / kSlotsWorthALookup) {
    for (const Integers* own : {&column.key_filter, &column.key_starts, &column.key_entries}) {
      own->want(0, own->count(), Depth::kValues, list);
    }
    return want_slots(0, column.slots);
  }
  const KeyBuckets buckets(column.slots);
  if (column.key_filter.count() != buckets.count) return;
  for (const Sought& sought : sought_) {
    const u64 bucket = buckets.bucket_of(sought.hash);
    const bool has_filter = column.key_filter.want(bucket, bucket + 1, Depth::kValues, list);
    if (has_filter && sought.pattern & ~column.key_filter.unchecked(bucket)) continue;
    if (!column.key_starts.want(bucket, bucket + 2, Depth::kValues, list)) continue;
    const u64 first = column.key_starts.unchecked(bucket);
    const u64 end = std::min(column.key_starts.unchecked(bucket + 1), column.slots);
    if (!column.key_entries.want(first, end, Depth::kValues, list)) continue;
    for (u64 at = first; at < end; ++at) {
      const u64 entry = column.key_entries.unchecked(at),
                slot = entry >> KeyBuckets::kStoredMarkBits;
      if (!((entry ^ sought.hash) & first_bits(KeyBuckets::kStoredMarkBits)))
        want_slots(slot, slot + 1);
    }
  }
}

void KeySearch::confirm(const Segment& segment, u32 number, const Column& column,
                        Candidates& candidates, Job& job) {
  const size_t count = std::exchange(candidates.count, 0);
  u8 missing[kStep], items[8 * kStep] = {};
  std::string_view texts[kStep];
  i64 numbers[kStep];
  u64 rows[kStep];
  column.gather(candidates.slots, nullptr, count, {missing, items, texts}, job);
  for (size_t i = 0; column.has_text() && i < count; ++i) __builtin_prefetch(texts[i].data());
  if (!column.has_text()) {
    widen<false>(items, column.width, count, reinterpret_cast<u64*>(numbers));
    to_keys(column.kind, column.width, numbers, count);
  }
  segment.own.row_numbers.gather({candidates.slots, count}, 0, rows);
  for (size_t i = 0; i < count; ++i) {
    const size_t key = candidates.keys[i];
    if (missing[i]) continue;
    if (keys_.numbers ? numbers[i] != keys_.numbers[key] : texts[i] != keys_.texts[key]) continue;
    if (rows[i] >= segment.own.row_limit) column.body.fail("it holds a row that it cannot have");
    places_[key] = first_place_in(number) + candidates.slots[i], rows_[key] = rows[i];
    has_found_ = true;
  }
}

}  // namespace kd
