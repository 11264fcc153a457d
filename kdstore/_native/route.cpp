#include "route.hpp"

#include <vector>

#include "select.hpp"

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
      if (KD_UNLIKELY(left == right)) {
        const u64 row = read<u64>(record + records.record_bytes - sizeof(u64));
        left = value == bracket.low && row < bracket.low_row;
        right = value == bracket.high && row >= bracket.high_row;
        if (left == right) continue;
      }
      buckets[i] = 2 * node + 1 + right;
    }
  }
}

}  // namespace

void route_records(Records records, const Bracket* brackets, size_t bracket_count, size_t start,
                   u8* out, i64* sizes, Job& job) {
  const size_t bucket_count = 2 * bracket_count + 1;
  const size_t slices = (records.count + kSlice - 1) / kSlice;
  const Buffer<u16> buckets(records.count);
  std::vector<size_t> cursors(slices * bucket_count);
  const auto find = records.single_precision ? find_buckets<float> : find_buckets<double>;
  job.for_each_slice(records.count, kSlice, [&](size_t begin, size_t end) {
    for (size_t run = begin; run < end; run += 512) {
      find(records, run, std::min(end, run + 512), brackets, bracket_count, start, buckets.get());
    }
    size_t* counts = &cursors[begin / kSlice * bucket_count];
    for (size_t i = begin; i < end; ++i) ++counts[buckets[i]];
  });
  size_t total = 0;
  for (size_t bucket = 0; bucket < bucket_count; ++bucket) {
    const size_t before = total;
    for (size_t slice = 0; slice < slices; ++slice) {
      size_t& cursor = cursors[slice * bucket_count + bucket];
      total += cursor;
      cursor = total - cursor;
    }
    sizes[bucket] = total - before;
  }
  job.for_each_slice(records.count, kSlice, [&](size_t begin, size_t end) {
    size_t* next = &cursors[begin / kSlice * bucket_count];
    const size_t bytes = records.record_bytes;
    for (size_t i = begin; i < end; ++i) {
      std::memcpy(out + next[buckets[i]]++ * bytes, records.bytes + i * bytes, bytes);
    }
  });
}

}  // namespace kd
