#include "tree/row_places.hpp"

#include "base/rising.hpp"

namespace kd {
namespace {

constexpr size_t kStep = Picks::kMost;

// Writes each row's rank among the segment's rows, or -1.
void find_ranks(const Tree& tree, const RowIndex& index, const i64* rows, size_t count, i64* ranks,
                Job& job) {
  const u64 slots = tree.row_numbers.count(), first_row = tree.row_limit - slots;
  i64 found[kStep];
  if (index.sorted_rows.count()) {
    find_floors(index.sorted_rows, nullptr, rows, count, found, ranks, job);
    for (size_t i = 0; i < count; ++i) ranks[i] = found[i] == rows[i] ? ranks[i] : -1;
    return;
  }
  for (size_t i = 0; i < count; ++i)
    ranks[i] = rows[i] - first_row < slots ? rows[i] - first_row : -1;
}

void find_by_blocks(const Tree& tree, const RowIndex& index, const i64* rows, size_t count,
                    i64* slots, Job& job) {
  find_ranks(tree, index, rows, count, slots, job);
  u64 ranks[kStep], blocks[kStep];
  for (size_t i = 0; i < count; ++i) ranks[i] = std::max<i64>(slots[i], 0);
  index.blocks.gather({ranks, count}, 0, blocks);
  const u64 last_block = (tree.row_numbers.count() - 1) / Integers::kBlock;
  for (size_t i = 0; i < count; ++i) {
    blocks[i] = std::min(blocks[i], last_block);
    tree.row_numbers.prefetch_block(blocks[i]);
  }
  for (size_t i = 0; i < count; ++i) {
    if (slots[i] < 0) continue;
    const i64 within = tree.row_numbers.find_in_block(blocks[i], rows[i]);
    if (within < 0) tree.blocks.fail("its row_blocks section does not lead to a row");
    slots[i] = blocks[i] * Integers::kBlock + within;
  }
}

}  // namespace

void find_slots(const Tree& tree, const RowIndex& index, const i64* rows, size_t count, i64* slots,
                Job& job) {
  Pacer pacer(job);
  for (size_t at = 0; at < count; at += kStep) {
    pacer.step();
    const size_t size = std::min(kStep, count - at);
    if (!index.order.count()) {
      find_by_blocks(tree, index, rows + at, size, slots + at, job);
      continue;
    }
    i64 found[kStep];
    find_floors(tree.row_numbers, &index.order, rows + at, size, found, slots + at, job);
    for (size_t i = 0; i < size; ++i) slots[at + i] = found[i] == rows[at + i] ? slots[at + i] : -1;
  }
}

void want_slots(const Tree& tree, const RowIndex& index, const i64* rows, size_t count,
                FetchList& list) {
  if (!tree.blocks.origin) return;
  if (!index.exists() || count > tree.row_numbers.count() / kSlotsWorthALookup) {
    for (const Integers* own :
         {&tree.row_numbers, &index.order, &index.blocks, &index.sorted_rows}) {
      own->want(0, own->count(), Depth::kValues, list);
    }
    return;
  }
  const auto check_in = [](size_t) {};
  Job job(1, check_in);
  for (size_t i = 0; i < count; ++i) {
    i64 slot;
    if (u64(rows[i]) >= tree.row_limit) continue;
    list.attempt([&] { find_slots(tree, index, rows + i, 1, &slot, job); });
  }
}

RowPlaces::RowPlaces(const i64* rows, size_t count, u64* out, bool is_cold)
    : rows_(rows), count_(count), out_(out), lookup_cost_(is_cold ? 1024 : 16) {
  std::fill_n(out, count, kNoPlace);
  sought_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (rows[i] >= 0) sought_.push_back(i);
  }
}

bool RowPlaces::seeks_any_of(u64 first_row, u64 end_row) const {
  return std::any_of(sought_.begin(), sought_.end(),
                     [&](size_t i) { return rows_[i] - first_row < end_row - first_row; });
}

bool RowPlaces::are_many_for(const Segment& segment) const {
  constexpr size_t kLeastScanning = 256;
  return sought_.size() > segment.slots() / lookup_cost_ + kLeastScanning;
}

void RowPlaces::find_in(const Segment& segment, u32 number, const RowIndex& index, u64 first_row,
                        Job& job) {
  would_scan(segment, index) ? scan(segment.own, number, job)
                             : look_up(segment.own, number, index, first_row, job);
}

void RowPlaces::look_up(const Tree& tree, u32 number, const RowIndex& index, u64 first_row,
                        Job& job) {
  Pacer pacer(job);
  i64 wanted[kStep], slots[kStep];
  size_t asking[kStep], left = 0;
  for (size_t next = 0; next < sought_.size(); pacer.step()) {
    size_t size = 0;
    for (; next < sought_.size() && size < kStep; ++next) {
      const size_t i = sought_[next];
      if (u64(rows_[i]) < first_row || u64(rows_[i]) >= tree.row_limit) {
        sought_[left++] = i;
      } else {
        asking[size] = i, wanted[size++] = rows_[i];
      }
    }
    find_slots(tree, index, wanted, size, slots, job);
    for (size_t j = 0; j < size; ++j) {
      if (slots[j] < 0) {
        sought_[left++] = asking[j];
      } else if (tree.is_live(slots[j])) {
        out_[asking[j]] = first_place_in(number) + slots[j];
      }
    }
  }
  sought_.resize(left);
}

void RowPlaces::scan(const Tree& tree, u32 number, Job& job) {
  NumberTable& places = scanned_ ? *scanned_ : scanned_.emplace(rows_, count_);
  Pacer pacer(job);
  u64 rows[8 * Integers::kBlock];
  for (u64 first = 0; first < tree.row_numbers.count(); first += std::size(rows), pacer.step()) {
    const size_t count = std::min<u64>(std::size(rows), tree.row_numbers.count() - first);
    tree.read_rows(first, count, rows);
    for (size_t i = 0; i < count; ++i) {
      i64* place = places.find(rows[i]);
      if (place && tree.is_live(first + i)) *place = first_place_in(number) + first + i;
    }
  }
}

void RowPlaces::finish() {
  for (size_t i = 0; scanned_ && i < sought_.size(); ++i) {
    out_[sought_[i]] = (*scanned_)[rows_[sought_[i]]];
  }
}

}  // namespace kd
