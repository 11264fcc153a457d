#include "build/packer.hpp"

namespace kd {
namespace {

constexpr size_t kBlock = Integers::kBlock;

}  // namespace

void IntegerWriter::add(const u64* values, size_t count) {
  if (count > count_ - added_) throw std::logic_error("an array was given too many values");
  if (count && !added_) first_ = values[0];
  for (size_t taken; count; values += taken, count -= taken) {
    const size_t held = added_ % kBlock, whole = std::min<u64>(kBlock, count_ - added_ + held);
    taken = std::min(whole - held, count), added_ += taken;
    if (taken < whole) std::copy_n(values, taken, held_ + held);
    if (held + taken == whole) write_block(taken < whole ? held_ : values, whole);
  }
}

void IntegerWriter::write_block(const u64* values, size_t count) {
  u8 block[8 * kBlock + 32];
  if (width) {
    with_unsigned(width, [&](auto type) {
      decltype(type) items[kBlock];
      std::copy_n(values, count, items);
      data.append(reinterpret_cast<const char*>(items), count * width);
    });
    return;
  }
  Frame frame = frame_of(values, count);
  differing_ |= frame.width | (frame.base ^ first_);
  u64 slope = 0, levelled[kBlock];
  if (const u64 rise = may_slope_ && count > 1 ? values[count - 1] - values[0] : 0) {
    constexpr u64 kMostSlope = (1 << 24) - 1;
    const u64 tried = std::min(kMostSlope, (rise + count / 2) / (count - 1));
    for (size_t i = 0; i < count; ++i) levelled[i] = values[i] - i * tried;
    const Frame level = frame_of(levelled, count);
    if (run_bytes(count, level.width) + 3 < run_bytes(count, frame.width)) {
      frame = level, slope = tried, values = levelled;
    }
  }
  const u64 magnitude = i64(frame.base) < 0 ? ~frame.base : frame.base;
  const u64 base_bytes = highest_bit(magnitude << 1 | 1) / 8 + 1;
  const u64 slope_bytes = slope ? highest_bit(slope) / 8 + 1 : 0;
  std::memcpy(block, &frame.base, 8), std::memcpy(block + base_bytes, &slope, 8);
  const u8* end =
      write_run(values, count, frame.base, frame.width, block + base_bytes + slope_bytes);
  const u64 entry = code_of_width(frame.width) | (base_bytes - 1) << Integers::kBaseShift |
                    slope_bytes << Integers::kSlopeShift | data_bytes_ << Integers::kOffsetShift;
  directory.append(reinterpret_cast<const char*>(&entry), Integers::entry_bytes(count_));
  data.append(reinterpret_cast<const char*>(block), end - block), data_bytes_ += end - block;
}

}  // namespace kd
