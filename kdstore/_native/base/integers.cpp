#include "base/integers.hpp"

#include "base/longs.hpp"

namespace kd {
namespace {

// For a pass in order. The processor's own prefetching stops at each page.
KD_INLINE void fetch_ahead(const u8* bytes, size_t size) {
  constexpr size_t kAheadBytes = 2048;
  for (size_t at = 0; at < size; at += 64) __builtin_prefetch(bytes + kAheadBytes + at);
}

}  // namespace

Picks::Picks(const u64* indices, size_t count) : indices(indices), count(count) {
  constexpr size_t kLeastInRun = 16;  // fewer would not repay unpacking a block
  if (count < kLeastInRun) return;
  u64 least = ~u64{0}, greatest = 0;
  for (size_t i = 0; i < count; ++i) {
    least = std::min(least, indices[i]), greatest = std::max(greatest, indices[i]);
  }
  if (greatest - least < count * kMostSpanForEach) first = least, span = greatest - least + 1;
}

Integers Integers::constant(u64 count, u64 value) {
  Integers array;
  array.count_ = count, array.constant_ = value;
  return array;
}

Integers Integers::plain(const Blocks* blocks, const void* first, u64 count, size_t width) {
  Integers array = constant(count, 0);
  array.form_ = kPlain, array.blocks_ = blocks, array.data_ = static_cast<const u8*>(first);
  array.size_ = count * width, array.width_ = width, array.mask_ = first_bits(8 * width);
  return array;
}

Integers Integers::packed(const Blocks& blocks, const u8* first, size_t size, u64 count) {
  Integers array = plain(&blocks, first + directory_bytes(count), count, entry_bytes(count));
  array.form_ = kPacked, array.directory_ = first, array.size_ = size - directory_bytes(count);
  return array;
}

KD_INLINE Integers::Block Integers::checked_block(u64 number) const {
  blocks_->check(directory_ + number * width_, width_);
  const u64 entry = entry_of(number), start = entry >> kOffsetShift;
  const Block block = block_at(entry);
  const u64 end = block.run.bits - data_ + run_bytes(count_in(number), block.run.width);
  if (KD_UNLIKELY(end > size_)) blocks_->fail("a block of packed values lies outside its array");
  blocks_->check(data_ + start, end - start);
  return block;
}

u64 Integers::operator[](u64 i) const {
  if (form_ == kPacked) {
    const Block block = checked_block(i / kBlock);
    return block.run[i % kBlock] + i % kBlock * block.slope;
  }
  if (blocks_) blocks_->check(data_ + i * width_, width_);
  return unchecked(i);
}

// `out` has room for a whole block.
void Integers::read_block(u64 number, u64* out, bool more_follow) const {
  const Block block = checked_block(number);
  if (more_follow) fetch_ahead(block.run.bits, block.run.width * kBlock / 8 + 16);
  const size_t count = count_in(number);
  for_each_eight(block.run, count, [out](const Longs& x, size_t at) { x.store(out + at); });
  for (size_t i = 0; block.slope && i < count; ++i) out[i] += u64(u32(i)) * u32(block.slope);
}

void Integers::read(u64 begin, size_t count, u64* out) const {
  if (form_ == kConstant) return void(std::fill_n(out, count, constant_));
  if (form_ == kPlain) {
    check(begin, begin + count);
    if (count == kBlock) fetch_ahead(data_ + begin * width_, count * width_);
    return widen<false>(data_ + begin * width_, width_, count, out);
  }
  for (const u64 end = begin + count; begin < end;) {
    const size_t taken = std::min<u64>(kBlock - begin % kBlock, end - begin);
    u64 whole[kBlock];
    read_block(begin / kBlock, taken == kBlock ? out : whole, count >= kBlock);
    if (taken < kBlock) std::copy_n(whole + begin % kBlock, taken, out);
    begin += taken, out += taken;
  }
}

void Integers::gather(const Picks& picks, u64 shift, u64* out) const {
  const size_t count = picks.count;
  if (form_ == kConstant) return void(std::fill_n(out, count, constant_));
  if (picks.span) {
    u64 run[Picks::kMost * Picks::kMostSpanForEach];
    read(picks.first + shift, picks.span, run);
    for (size_t i = 0; i < count; ++i) out[i] = run[picks.indices[i] - picks.first];
    return;
  }
  // First all are asked for, so that their cache misses overlap.
  for (size_t i = 0; i < count; ++i) prefetch(picks.indices[i] + shift);
  for (size_t i = 0; i < count; ++i) out[i] = (*this)[picks.indices[i] + shift];
}

i64 Integers::find_in_block(u64 block, u64 value) const {
  u64 values[kBlock];
  const size_t count = count_in(block);
  form_ == kPacked ? read_block(block, values, false) : read(block * kBlock, count, values);
  // With no early exit, the compiler makes vectors of it.
  u64 found = 0;
  for (size_t i = 0; i < count; ++i) found |= values[i] == value ? i + 1 : 0;
  return found <= count ? i64(found) - 1 : -1;
}

void Integers::request(u64 begin, u64 end) const {
  if (!blocks_ || begin == end) return;
  if (form_ == kPlain) return blocks_->request(data_ + begin * width_, (end - begin) * width_);
  blocks_->request(directory_ + begin / kBlock * width_, width_);
}

bool Integers::want(u64 begin, u64 end, Depth depth, FetchList& list) const {
  end = std::min(end, count_);
  if (!blocks_ || begin >= end) return true;
  if (form_ == kPlain) {
    return depth == Depth::kValues &&
           list.want(*blocks_, data_ + begin * width_, (end - begin) * width_);
  }
  if (size_ <= kBlockBytes || (end - begin == count_ && depth == Depth::kValues)) {
    return list.want(*blocks_, directory_, data_ + size_ - directory_);
  }
  const u64 first = begin / kBlock, last = (end - 1) / kBlock;
  if (!list.want(*blocks_, directory_ + first * width_, (last + 1 - first) * width_)) return false;
  if (depth == Depth::kDirectory) return false;
  const Run run = block_at(entry_of(last)).run;
  const u64 stop = std::min<u64>(run.bits - data_ + run_bytes(count_in(last), run.width), size_);
  const u64 start = std::min(entry_of(first) >> kOffsetShift, stop);
  // A run's size follows from its entry alone, so its bytes need not be there yet.
  return list.want(*blocks_, data_ + start, stop - start);
}

void Integers::want_early(u64 begin, u64 end, FetchList& list) const {
  constexpr double kMostDirectoryBytes = 64 << 10, kLeeway = 16 << 10;
  if (form_ != kPacked || data_ - directory_ > kMostDirectoryBytes) return;
  if (list.want(*blocks_, directory_, data_ - directory_)) return;
  const double each = double(size_) / count_;
  const u64 start = std::max(begin * each - kLeeway, 0.0);
  list.want(*blocks_, data_ + start, std::min<u64>(end * each + kLeeway, size_) - start);
}

void Integers::check(u64 begin, u64 end) const {
  if (!blocks_ || begin == end) return;
  if (form_ == kPlain) return blocks_->check(data_ + begin * width_, (end - begin) * width_);
  for (u64 block = begin / kBlock; block * kBlock < end; ++block) checked_block(block);
}

}  // namespace kd
