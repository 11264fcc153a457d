#include "build/column_packer.hpp"

#include <utility>

namespace kd {
namespace {

u64 offsets_in(ColumnForm form, const TextCodes* labels) {
  if (form.kind < ValueKind::kText) return 0;
  return (labels ? labels->labels().count : form.slots) + 1;
}

}  // namespace

ColumnPacker::ColumnPacker(ColumnForm form, const Shape& shape, const TextCodes* labels)
    : form(form),
      gaps_(form.slots),
      values_(form.width ? form.slots * form.length : 0, form.compress ? 0 : form.width),
      corrections_(form.slots * form.length),
      offsets_(offsets_in(form, labels), form.compress ? 0 : 8, IntegerWriter::kRising),
      summaries_(shape, labels, form.compress, *this),
      numbers_left_(form.slots * form.length) {
  arrays.push_back({"gaps", &gaps_});
  if (form.width) arrays.push_back({"values", &values_});
  if (form.kind < ValueKind::kText) return;
  arrays.insert(arrays.end(), {{"offsets", &offsets_}, {"text", &text_}});
  offsets_.add(0);
  for (size_t code = 0; labels && code < labels->labels().count; ++code) {
    const std::string_view label = labels->labels()[code];
    label_keys_.push_back(key_of_bytes(form.kind, label));
    offsets_.add(text_.data.append(label).size());
  }
}

void ColumnPacker::read_bits(const u8* items, size_t count, u64* out) const {
  const bool is_signed = form.kind == ValueKind::kSigned || form.kind == ValueKind::kFloat;
  is_signed ? widen<true>(items, form.width, count, out)
            : widen<false>(items, form.width, count, out);
}

void ColumnPacker::sample(const u8* items, const u8* missing, size_t count) {
  constexpr u64 kSampled = 1024;
  const u64 stride = form.slots * form.length / kSampled + 1, numbers = count * form.length;
  // One from anywhere in each stride: at even steps, regular data would seem to lie on a coarser
  // grid.
  for (u64 part = sampled_past_ / stride; part * stride < sampled_past_ + numbers; ++part) {
    const u64 i = part * stride + (part * part * 0x9E3779B97F4A7C15 >> 24) % stride - sampled_past_;
    if (i >= numbers || (missing && missing[i / form.length])) continue;
    read_bits(items + i * form.width, 1, &sample_.emplace_back());
  }
  sampled_past_ += numbers;
}

const Grid& ColumnPacker::grid() {
  if (sample_.empty()) return grid_;
  const std::vector<u64> sample = std::exchange(sample_, {});
  grid_ = form.kind == ValueKind::kFloat ? real_grid_of(sample, form.width == 4)
                                         : whole_grid_of(sample);
  if (!grid_.is_none()) arrays.push_back({"corrections", &corrections_});
  return grid_;
}

void ColumnPacker::add_numbers(const u8* items, const u8* missing, size_t count) {
  grid();
  const size_t step = form.is_vector ? 1 : kBlock;
  for (size_t at = 0; at < count; at += step) {
    const u8* own = items + at * form.length * form.width;
    form.is_vector ? add_vector(own, missing && missing[at])
                   : add_scalars(own, missing ? missing + at : nullptr, std::min(step, count - at));
  }
}

// NaN counts as a gap, since it has no place in the order.
void ColumnPacker::write_keys(const u64* bits, size_t count, i64* keys, u8* is_gap) const {
  if (form.kind >= ValueKind::kText) {
    for (size_t i = 0; i < count; ++i) keys[i] = is_gap[i] ? 0 : label_keys_.at(bits[i]);
    return;
  }
  std::copy_n(bits, count, keys), to_keys(form.kind, form.width, keys, count);
  const KeyRange nans = KeyRange::of_nans();
  for (size_t i = 0; form.kind == ValueKind::kFloat && i < count; ++i)
    is_gap[i] |= nans.has(keys[i]);
}

void ColumnPacker::add_scalars(const u8* items, const u8* missing, size_t count) {
  u64 bits[kBlock], gaps[kBlock];
  i64 keys[kBlock];
  u8 is_gap[kBlock] = {};
  read_bits(items, count, bits);
  for (size_t i = 0; missing && i < count; ++i) is_gap[i] = missing[i] != 0;
  std::copy_n(is_gap, count, gaps);
  if (const u64 nan = usual_nan(form.width); form.kind == ValueKind::kFloat && form.compress) {
    for (size_t i = 0; i < count; ++i) gaps[i] |= u64((bits[i] == nan) & !gaps[i]) * kUsualNaN;
  }
  write_keys(bits, count, keys, is_gap);
  summaries_.add(keys, is_gap, form.kind >= ValueKind::kText ? bits : nullptr, count);
  gaps_.add(gaps, count), hold(bits, gaps, count);
}

void ColumnPacker::add_vector(const u8* items, bool is_missing) {
  u64 bits[kBlock], gaps[kBlock];
  std::fill_n(gaps, std::min(kBlock, form.length), is_missing);
  for (size_t at = 0; at < form.length; at += kBlock) {
    const size_t size = std::min(kBlock, form.length - at);
    read_bits(items + at * form.width, size, bits), hold(bits, gaps, size);
  }
  const i64 no_key = 0;
  const u8 is_gap = is_missing;
  gaps_.add(is_gap), summaries_.add(&no_key, &is_gap, nullptr, 1);
}

void ColumnPacker::hold(const u64* bits, const u64* gaps, size_t count) {
  for (size_t taken; count; bits += taken, gaps += taken, count -= taken) {
    taken = std::min(count, kBlock - held_count_);
    std::copy_n(bits, taken, held_ + held_count_),
        std::copy_n(gaps, taken, held_gaps_ + held_count_);
    held_count_ += taken, numbers_left_ -= taken;
    if (held_count_ == kBlock || !numbers_left_) write_held();
  }
}

void ColumnPacker::write_held() {
  const size_t count = std::exchange(held_count_, 0);
  // In a gap, a neighbour's value packs best.
  const size_t first = std::find(held_gaps_, held_gaps_ + count, 0) - held_gaps_;
  const u64 filler = form.compress && first < count ? held_[first] : grid_.bits_at(0);
  for (size_t i = 0; i < count; ++i) held_[i] = held_gaps_[i] ? filler : held_[i];
  if (!grid_.is_none()) {
    u64 corrections[kBlock];
    grid_.split(held_, corrections, count);
    corrections_.add(corrections, count);
  }
  values_.add(held_, count);
}

void ColumnPacker::add_texts(Texts texts, const u8* missing) {
  u64 ends[kBlock], gaps[kBlock];
  i64 keys[kBlock];
  u8 is_gap[kBlock];
  for (size_t at = 0; at < texts.count; at += kBlock) {
    const size_t size = std::min(kBlock, texts.count - at);
    // Neighbours that lie end to end are copied as one.
    std::string_view run;
    for (size_t i = 0; i < size; ++i) {
      gaps[i] = is_gap[i] = missing && missing[at + i];
      const std::string_view text = texts[at + i].substr(0, is_gap[i] ? 0 : std::string_view::npos);
      if (text.data() != run.data() + run.size())
        text_.data += std::exchange(run, text.substr(0, 0));
      run = {run.data(), run.size() + text.size()};
      keys[i] = key_of_bytes(form.kind, text), ends[i] = text_bytes_ += text.size();
    }
    text_.data += run;
    gaps_.add(gaps, size), offsets_.add(ends, size), summaries_.add(keys, is_gap, nullptr, size);
  }
}

}  // namespace kd
