#include "tree/columns.hpp"

namespace kd {
namespace {

// Enough for the cache misses of scattered items to overlap.
constexpr size_t kAhead = 16;

template <class Item>
void gather_items(const Column& column, const i64* slots, size_t count, Gathered& out, Job& job) {
  const Item* items = reinterpret_cast<const Item*>(column.values);
  Pacer pacer(job);
  for (size_t i = 0; i < count; ++i) {
    if (i + kAhead < count) __builtin_prefetch(items + std::max<i64>(slots[i + kAhead], 0));
    if (out.missing[i]) continue;
    pacer.step();
    column.body.check(items + slots[i], sizeof(Item));
    const Item item = read_once(items + slots[i]);
    std::memcpy(&out.bytes[i * sizeof(Item)], &item, sizeof(Item));
  }
}

void gather_text(const Column& column, const i64* slots, size_t count, Gathered& out, Job& job) {
  std::vector<u64> starts(count);
  out.text_ends.resize(count);
  Pacer pacer(job);
  for (size_t i = 0, end = 0; i < count; out.text_ends[i++] = end) {
    if (i + kAhead < count) column.offsets.prefetch(std::max<i64>(slots[i + kAhead], 0));
    if (out.missing[i]) continue;
    pacer.step();
    const u64 start = starts[i] = column.offsets[slots[i]], stop = column.offsets[slots[i] + 1];
    if (start > stop || stop > column.text_bytes) {
      column.body.fail("column " + column.name + " has offsets outside its text");
    }
    end += stop - start;
  }
  out.bytes.resize(count ? out.text_ends.back() : 0);
  for (size_t i = 0, at = 0; i < count; at = out.text_ends[i++]) {
    if (i + kAhead < count) __builtin_prefetch(column.text + starts[i + kAhead]);
    const size_t size = out.text_ends[i] - at;
    if (!size) continue;
    pacer.step(1 + size / kBlockBytes);
    column.body.check(column.text + starts[i], size);
    std::memcpy(&out.bytes[at], column.text + starts[i], size);
  }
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

void Column::gather(const i64* wanted, size_t count, Gathered& out, Job& job) const {
  out.missing.resize(count);
  Pacer pacer(job);
  for (size_t i = 0; i < count; ++i) {
    out.missing[i] = u64(wanted[i]) >= slots;
    if (out.missing[i] || !missing) continue;
    pacer.step();
    body.check(missing + wanted[i], 1);
    out.missing[i] = read_once(missing + wanted[i]) != 0;
  }
  if (offsets.count) return gather_text(*this, wanted, count, out, job);
  out.bytes.assign(count * width, 0);
  if (width == 1) return gather_items<u8>(*this, wanted, count, out, job);
  if (width == 2) return gather_items<u16>(*this, wanted, count, out, job);
  if (width == 4) return gather_items<u32>(*this, wanted, count, out, job);
  if (width == 8) return gather_items<u64>(*this, wanted, count, out, job);
  if (std::count(out.missing.begin(), out.missing.end(), 0)) {
    body.fail("its column " + name + " has another type than in the other parts");
  }
}

}  // namespace kd
