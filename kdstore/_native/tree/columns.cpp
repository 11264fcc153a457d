#include "tree/columns.hpp"

namespace kd {
namespace {

// Enough for the cache misses of scattered items to overlap.
constexpr size_t kAhead = 16;

template <class Item>
KD_INLINE Item item_at(const Column& column, const void* section, u64 index) {
  const Item* item = static_cast<const Item*>(section) + index;
  column.body.check(item, sizeof(Item));
  return read_once(item);
}

// Calls found(slot, place) for each that has a value. `section` has an Item for each slot.
template <class Item, class Found>
void for_each_present(const Column& column, const void* section, const i64* slots,
                      const size_t* places, size_t count, u8* missing, Job& job, Found found) {
  Pacer pacer(job);
  for (size_t i = 0; i < count; ++i) {
    const Item* items = static_cast<const Item*>(section);
    if (i + kAhead < count) __builtin_prefetch(items + std::max<i64>(slots[i + kAhead], 0));
    if (u64(slots[i]) >= column.slots) continue;
    pacer.step();
    if (column.missing && item_at<u8>(column, column.missing, slots[i])) continue;
    const size_t place = places ? places[i] : i;
    missing[place] = false;
    found(slots[i], place);
  }
}

KD_INLINE std::string_view text_at(const Column& column, u64 index) {
  if (index + 1 >= column.offsets.count) {
    column.body.fail("column " + column.name + " has a code that stands for no text");
  }
  const u64 start = item_at<u64>(column, column.offsets.first, index);
  const u64 stop = item_at<u64>(column, column.offsets.first, index + 1);
  if (start > stop || stop > column.text_bytes) {
    column.body.fail("column " + column.name + " has offsets outside its text");
  }
  if (start < stop) column.body.check(column.text + start, stop - start);
  return {column.text + start, stop - start};
}

template <class Item>
void gather_items(const Column& column, const i64* slots, const size_t* places, size_t count,
                  Gathered out, Job& job) {
  const auto found = [&](u64 slot, size_t place) KD_INLINE_LAMBDA {
    const Item item = item_at<Item>(column, column.values, slot);
    if (out.texts) return void(out.texts[place] = text_at(column, item));
    std::memcpy(out.items + place * sizeof item, &item, sizeof item);
  };
  for_each_present<Item>(column, column.values, slots, places, count, out.missing, job, found);
}

}  // namespace

void Slots::find(i64* rows, size_t size, Job& job) const {
  std::vector<i64> floors(is_sparse || !lost.empty() ? 2 * size : 0);
  i64 *keys = floors.data(), *places = keys + floors.size() / 2;
  if (is_sparse) find_floors(run_rows, nullptr, rows, size, keys, places, job);
  for (size_t i = 0; i < size; ++i) {
    u64 slot = rows[i], end = count;
    if (is_sparse) {
      end = places[i] < 0 ? 0 : std::min(count, run_slots[places[i] + 1]);
      if (end) slot = run_slots[places[i]] + (slot - keys[i]);
    }
    rows[i] = slot < end ? slot : kNoSlot;
  }
  for (const Integers& stretch : lost) {
    find_floors(stretch, nullptr, rows, size, keys, places, job);
    for (size_t i = 0; i < size; ++i) rows[i] = keys[i] == rows[i] ? kNoSlot : rows[i];
  }
}

void Column::gather(const i64* wanted, const size_t* places, size_t count, Gathered out,
                    Job& job) const {
  if (width == 1) return gather_items<u8>(*this, wanted, places, count, out, job);
  if (width == 2) return gather_items<u16>(*this, wanted, places, count, out, job);
  if (width == 4) return gather_items<u32>(*this, wanted, places, count, out, job);
  if (width == 8) return gather_items<u64>(*this, wanted, places, count, out, job);
  const auto found = [&](u64 slot, size_t place) KD_INLINE_LAMBDA {
    if (!offsets.count) body.fail("its column " + name + " has another type than in other parts");
    out.texts[place] = text_at(*this, slot);
  };
  const void* section = offsets.count ? offsets.first : body.data();
  for_each_present<u64>(*this, section, wanted, places, count, out.missing, job, found);
}

Texts Column::texts(u64 begin, u64 end) const {
  const i64* ends = reinterpret_cast<const i64*>(offsets.first) + begin;
  body.check(ends, (end - begin + 1) * sizeof(i64));
  const u64 start = offsets[begin], stop = offsets[end];
  if (start > stop || stop > text_bytes)
    body.fail("column " + name + " has offsets outside its text");
  if (start < stop) body.check(text + start, stop - start);
  return {text, stop, ends, end - begin};
}

}  // namespace kd
