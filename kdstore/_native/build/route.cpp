#include "build/route.hpp"

#include "base/buffer.hpp"
#include "base/counting_sort.hpp"

namespace kd {
namespace {

constexpr size_t kSlice = 1 << 15;

template <class T>
T read(const u8* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Level by level over a run of records, so that their steps overlap.
template <class T>
void find_buckets(Records records, size_t begin, size_t end, const Bracket* brackets,
                  size_t bracket_count, size_t start, u16* buckets) {
  std::fill(buckets + begin, buckets + end, start);
  for (size_t level_node = start; level_node < bracket_count; level_node = 2 * level_node + 1) {
    for (size_t i = begin; i < end; ++i) {
      const u8* record = records.bytes + i * records.record_bytes;
      const unsigned node = buckets[i];
      const Bracket& bracket = brackets[node];
      const double value = read<T>(record + bracket.axis * sizeof(T));
      bool left = value<bracket.low, right = value> bracket.high;
      if (KD_UNLIKELY((value == bracket.low) | (value == bracket.high))) {
        const u64 row = read<u64>(record + records.record_bytes - sizeof(u64));
        left |= value == bracket.low && row < bracket.low_row;
        right |= value == bracket.high && row >= bracket.high_row;
      }
      buckets[i] = node + ((node + 1 + right) & -unsigned(left | right));
    }
  }
}

}  // namespace

void route_records(Records records, const Bracket* brackets, size_t bracket_count, size_t start,
                   u8* out, i64* sizes, Job& job) {
  const Buffer<u16> buckets(records.count);
  const auto find = records.single_precision ? find_buckets<float> : find_buckets<double>;
  job.for_each_slice(records.count, kSlice, [&](size_t begin, size_t end) {
    for (size_t run = begin; run < end; run += 512) {
      find(records, run, std::min(end, run + 512), brackets, bracket_count, start, buckets.get());
    }
  });
  const auto place = [=, bytes = records.record_bytes](size_t i, size_t slot) {
    // Records are short, and copies of a fixed size need no call.
    u8* to = out + slot * bytes;
    const u8* from = records.bytes + i * bytes;
    for (size_t at = 0; at + 8 < bytes; at += 8) std::memcpy(to + at, from + at, 8);
    std::memcpy(to + bytes - 8, from + bytes - 8, 8);
  };
  const std::vector<u32> dealt = counting_sort(
      records.count, 2 * bracket_count + 1, [&](size_t i) { return buckets[i]; }, place, job);
  std::copy(dealt.begin(), dealt.end(), sizes);
}

}  // namespace kd
