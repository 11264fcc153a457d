#include "tree/columns.hpp"

namespace kd {
namespace {

// Writes the low bytes of each value as the item at place_of(its number).
template <class PlaceOf>
KD_INLINE void narrow(const u64* values, size_t count, size_t width, u8* out, PlaceOf place_of) {
  with_unsigned(width, [&](auto type) KD_INLINE_LAMBDA {
    for (size_t i = 0; i < count; ++i) {
      const decltype(type) item = values[i];
      std::memcpy(out + place_of(i) * sizeof item, &item, sizeof item);
    }
  });
}

}  // namespace

void Column::gather(const u64* wanted, const size_t* places, size_t count, Gathered out,
                    Job& job) const {
  Pacer pacer(job);
  u64 own[Picks::kMost], own_gaps[Picks::kMost];
  size_t own_places[Picks::kMost];
  for (size_t next = 0; next < count; pacer.step(length)) {
    size_t size = 0, present = 0;
    for (; next < count && size < Picks::kMost; ++next) {
      own[size] = wanted[next], own_places[size] = places ? places[next] : next;
      size += wanted[next] < slots;
    }
    gaps.gather({own, size}, 0, own_gaps);
    for (size_t i = 0; i < size; ++i) {
      const size_t place = own_places[i];
      const bool is_nan = own_gaps[i] == kUsualNaN && !has_text();
      if (const u64 bits = usual_nan(width); KD_UNLIKELY(is_nan)) {
        std::memcpy(out.items + place * length * width, &bits, width);
      }
      out.missing[place] = own_gaps[i] && !is_nan;
      own[present] = own[i], own_places[present] = place;
      present += !own_gaps[i];
    }
    has_text() ? gather_texts({own, present}, own_places, out.texts)
               : gather_numbers({own, present}, own_places, out.items);
  }
}

void Column::gather_numbers(const Picks& picks, const size_t* places, u8* out) const {
  if (length > 1) {
    for (size_t i = 0; i < picks.count; ++i) {
      read_numbers(picks.indices[i] * length, length, out + places[i] * length * width);
    }
    return;
  }
  u64 bits[Picks::kMost], added[Picks::kMost];
  values.gather(picks, 0, bits);
  if (!corrections.is_zero()) corrections.gather(picks, 0, added);
  grid.join(bits, corrections.is_zero() ? nullptr : added, picks.count);
  narrow(bits, picks.count, width, out, [places](size_t i) { return places[i]; });
}

void Column::gather_texts(const Picks& picks, const size_t* places, std::string_view* out) const {
  u64 codes[Picks::kMost], starts[Picks::kMost], stops[Picks::kMost];
  if (width) values.gather(picks, 0, codes);
  const auto is_label = [&](u64 code) { return code < labels(); };
  if (width && !std::all_of(codes, codes + picks.count, is_label)) fail_for_code();
  const Picks texts = width ? Picks(codes, picks.count) : picks;
  offsets.gather(texts, 0, starts), offsets.gather(texts, 1, stops);
  for (size_t i = 0; i < picks.count; ++i) out[places[i]] = text_between(starts[i], stops[i]);
}

void Column::fail_for_code() const {
  body.fail("column " + name + " has a code that stands for no text");
}

KD_INLINE std::string_view Column::text_between(u64 start, u64 stop) const {
  if (KD_UNLIKELY(start > stop || stop > text_bytes)) {
    body.fail("column " + name + " has offsets outside its text");
  }
  body.check(text + start, stop - start);
  return {text + start, stop - start};
}

void Column::read_numbers(u64 first, size_t count, u8* out) const {
  const bool are_bits = grid.is_none() && corrections.is_zero();
  if (const u8* plain = are_bits ? values.plain_bytes(width, first, first + count) : nullptr) {
    return void(std::memcpy(out, plain, count * width));
  }
  u64 bits[kRun];
  for (size_t size; count; first += size, count -= size, out += size * width) {
    size = std::min<size_t>(count, kRun - first % Integers::kBlock);
    read_words(first, size, bits);
    narrow(bits, size, width, out, [](size_t i) { return i; });
  }
}

void Column::read_words(u64 first, size_t count, u64* out) const {
  u64 added[kRun];
  values.read(first, count, out);
  if (!corrections.is_zero()) corrections.read(first, count, added);
  grid.join(out, corrections.is_zero() ? nullptr : added, count);
}

void Column::read_gaps(u64 first, size_t count, u8* missing, u8* numbers) const {
  const u64 nan = usual_nan(width);
  const bool has_numbers = !has_text();
  u64 some[kRun];
  for (size_t at = 0, size; at < count; at += size) {
    size = std::min(count - at, kRun);
    gaps.read(first + at, size, some);
    u64 any = 0;
    for (size_t i = 0; i < size; ++i) missing[at + i] = some[i] != kNoGap, any |= some[i];
    for (size_t i = 0; any & kUsualNaN && has_numbers && i < size; ++i) {
      if (some[i] != kUsualNaN) continue;
      missing[at + i] = false;
      std::memcpy(numbers + (at + i) * length * width, &nan, width);
    }
  }
}

void Column::want(u64 first, u64 end, Depth depth, FetchList& list) const {
  // Labels that take no more than this for each slot, and once, come before their codes are known.
  constexpr size_t kLabelBytesEach = 16, kLabelBytes = 16 << 10;
  end = std::min(end, slots);
  if (!body.origin || first >= end) return;
  gaps.want(first, end, depth, list);
  corrections.want(first * length, end * length, depth, list);
  const bool has_values = values.want(first * length, end * length, depth, list);
  if (!has_text()) return;
  if (!width) return want_texts(first, end, depth, list);
  if (text_bytes <= kLabelBytes + (depth == Depth::kValues) * kLabelBytesEach * (end - first)) {
    return want_texts(0, labels(), Depth::kValues, list);
  }
  for (u64 slot = first; has_values && depth == Depth::kValues && slot < end; ++slot) {
    const u64 code = values.unchecked(slot);
    if (code < labels()) want_texts(code, code + 1, depth, list);
  }
}

void Column::want_each(const u64* wanted, size_t count, FetchList& list) const {
  if (!body.origin) return;
  for_each_cluster(wanted, count, slots, has_large_values() ? 1 : kNearSlots,
                   [&](u64 first, u64 end) { want(first, end, Depth::kValues, list); });
}

void Column::want_texts(u64 first, u64 end, Depth depth, FetchList& list) const {
  const bool has_offsets = offsets.want(first, end + 1, depth, list);
  if (depth == Depth::kDirectory) return;
  if (end - first == labels()) return void(list.want(body, text, text_bytes));
  if (!has_offsets) return;
  const u64 start = offsets.unchecked(first), stop = offsets.unchecked(end);
  if (start < stop && stop <= text_bytes) list.want(body, text + start, stop - start);
}

bool Column::want_summaries(u64 first, u64 end, FetchList& list) const {
  constexpr u64 kWords = Summary::kLabelWords;
  bool are_present = masks.want(first * kWords, end * kWords, Depth::kValues, list);
  for (const Integers* own : {&least, &greatest, &flags}) {
    are_present &= own->want(first, end, Depth::kValues, list);
  }
  return are_present;
}

Texts Column::texts(u64 first, size_t count, i64* ends) const {
  offsets.read(first, count + 1, reinterpret_cast<u64*>(ends));
  text_between(ends[0], ends[count]);
  return {text, size_t(ends[count]), ends, count};
}

}  // namespace kd
