#include "base/blocks.hpp"

#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/system.hpp"

#if defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#endif

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the file is searched in place");

namespace kd {
namespace {

constexpr u32 shift_bits(u32 crc, int bits) {
  while (bits--) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
  return crc;
}

KD_INLINE u32 add_word(u32 crc, const u8* bytes) {
  u64 word;
  std::memcpy(&word, bytes, sizeof word);
#if defined(__SSE4_2__)
  return _mm_crc32_u64(crc, word);
#elif defined(__ARM_FEATURE_CRC32)
  return __crc32cd(crc, word);
#else
  return shift_bits(shift_bits(crc ^ u32(word), 32) ^ u32(word >> 32), 32);
#endif
}

// The instruction can work on several streams at once, so a block is summed in quarters.
constexpr size_t kQuarter = kBlockBytes / 4;

// What a quarter block of zeros does to each byte of a running sum.
struct QuarterShift {
  u32 table[4][256] = {};
  QuarterShift() {
    const u8 zeros[8] = {};
    for (int bit = 0; bit < 32; ++bit) {
      u32 shifted = u32{1} << bit;
      for (size_t at = 0; at < kQuarter; at += 8) shifted = add_word(shifted, zeros);
      for (int byte = 0; byte < 256; ++byte) {
        if (byte >> bit % 8 & 1) table[bit / 8][byte] ^= shifted;
      }
    }
  }
  u32 operator()(u32 crc) const {
    return table[0][crc & 255] ^ table[1][crc >> 8 & 255] ^ table[2][crc >> 16 & 255] ^
           table[3][crc >> 24];
  }
};
const QuarterShift shift_quarter;

// A process may have only so many maps, so small trees take none.
constexpr size_t kMostHeapBytes = 16 << 10;

u32 block_checksum(const u8* body, size_t size, size_t block) {
  return crc32c(body + block * kBlockBytes, std::min(kBlockBytes, size - block * kBlockBytes));
}

}  // namespace

u32 crc32c(const u8* bytes, size_t size) {
  u32 crc = ~u32{0};
  for (; size >= kBlockBytes; bytes += kBlockBytes, size -= kBlockBytes) {
    u32 second = 0, third = 0, fourth = 0;
    for (size_t at = 0; at < kQuarter; at += 8) {
      crc = add_word(crc, bytes + at);
      second = add_word(second, bytes + kQuarter + at);
      third = add_word(third, bytes + 2 * kQuarter + at);
      fourth = add_word(fourth, bytes + 3 * kQuarter + at);
    }
    crc = shift_quarter(shift_quarter(shift_quarter(crc) ^ second) ^ third) ^ fourth;
  }
  for (; size >= 8; bytes += 8, size -= 8) crc = add_word(crc, bytes);
  for (; size; ++bytes, --size) crc = shift_bits(crc ^ *bytes, 8);
  return ~crc;
}

void compute_checksums(const u8* bytes, size_t size, u32* checksums, Job& job) {
  job.for_each_slice((size + kBlockBytes - 1) / kBlockBytes, 512, [&](size_t block, size_t end) {
    for (; block < end; ++block) checksums[block] = block_checksum(bytes, size, block);
  });
}

std::shared_ptr<u8[]> lazy_zeros(size_t bytes) {
  const bool on_heap = bytes <= kMostHeapBytes;
  void* zeros = on_heap ? std::calloc(bytes, 1) : os::map_zeros(bytes);
  if (!zeros) throw std::bad_alloc();
  return {static_cast<u8*>(zeros),
          [=](void* first) { on_heap ? std::free(first) : os::unmap(first, bytes); }};
}

void Blocks::request(const void* first, size_t bytes) const {
  if (!bytes || origin || !scattered.load(std::memory_order_relaxed)) return;
  const size_t offset = static_cast<const u8*>(first) - body_;
  const size_t block = offset / kBlockBytes, last = (offset + bytes - 1) / kBlockBytes;
  if (seen_.has(block, round()) && seen_.has(last, round())) return;
  os::advise(first, bytes, os::Advice::kWillNeed);
  os::advise(checksums_ + block, (last + 1 - block) * sizeof(u32), os::Advice::kWillNeed);
}

void Blocks::check_blocks(size_t offset, size_t bytes) const {
  const u64 end = (offset + bytes - 1) / kBlockBytes + 1;
  for (u64 block = offset / kBlockBytes; block < end; ++block) {
    if (!origin) {
      confirm(block);
    } else if (!is_present(block) || !is_intact(block)) {
      throw Absent{{this, block, end}};
    }
  }
}

bool Blocks::is_intact(u64 block) const {
  const SeenMap::Round begun = round();
  if (seen_.has(block, begun)) return true;
  const u32 recorded = __atomic_load_n(checksums_ + block, __ATOMIC_ACQUIRE) ^ key_;
  if (block_checksum(body_, size_, block) != recorded) return false;
  seen_.add(block, begun);
  return true;
}

void Blocks::confirm(u64 block) const {
  if (is_intact(block)) return;
  char message[128];
  std::snprintf(message, sizeof message,
                "bytes %zu to %zu have checksum %08x, but %08x is recorded",
                size_t(file_offset_ + block * kBlockBytes),
                file_offset_ + std::min<size_t>(size_, (block + 1) * kBlockBytes) - 1,
                block_checksum(body_, size_, block), checksums_[block] ^ key_);
  fail(message);
}

}  // namespace kd
