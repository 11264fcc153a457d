// Coordinates cut down to 16-bit keys, which a build can compare and move four times as fast.
//
// A key never falls as its coordinate rises. So keys settle the side of every point but those that
// share the median's, and only these are looked up in full.
#pragma once

#include "base/words.hpp"

namespace kd {

using Key = std::int16_t;
constexpr int kLeastKeyOfAxis = -32768, kGreatestKeyOfAxis = 32766;  // so that one more is a key

// The functions here take so many keys at once. With fewer, they read some before the first.
constexpr size_t kKeysAtOnce = 32;

typedef Key EightKeys __attribute__((vector_size(16), aligned(2), may_alias));

KD_INLINE EightKeys eight_at(const Key* keys) { return *reinterpret_cast<const EightKeys*>(keys); }

// A bit for each of 32 keys that is below the limit.
KD_INLINE u32 bits_below(const Key* keys, Key limit) {
#if defined(__AVX512BW__)
  return native::bits_of_mask(
      _mm512_cmplt_epi16_mask(_mm512_loadu_si512(keys), _mm512_set1_epi16(limit)));
#elif defined(__AVX2__)
  const auto below = [&](int at) KD_INLINE_LAMBDA {
    const __m256i some = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(keys + at));
    return _mm256_cmpgt_epi16(_mm256_set1_epi16(limit), some);
  };
  const __m256i bytes = _mm256_packs_epi16(below(0), below(16));
  return _mm256_movemask_epi8(_mm256_permute4x64_epi64(bytes, 0b11'01'10'00));
#elif defined(__x86_64__)
  const auto below = [&](int at) KD_INLINE_LAMBDA { return __m128i(eight_at(keys + at) < limit); };
  return _mm_movemask_epi8(_mm_packs_epi16(below(0), below(8))) |
         u32(_mm_movemask_epi8(_mm_packs_epi16(below(16), below(24)))) << 16;
#else
  u32 bits = 0;
  KD_UNROLLED(i, 4) {
    const auto own = (eight_at(keys + 8 * i) < limit) & EightKeys{1, 2, 4, 8, 16, 32, 64, 128};
    bits |= u32(own[0] + own[1] + own[2] + own[3] + own[4] + own[5] + own[6] + own[7]) << 8 * i;
  }
  return bits;
#endif
}

// Calls visit(number of the word, below) for each 32 of one or more keys. below(limit) has a bit
// for each of them that is below the limit.
template <class Visit>
KD_INLINE void for_each_word(const Key* keys, size_t count, Visit visit) {
  const size_t last = (count - 1) / kKeysAtOnce;
  for (size_t word = 0; word < last; ++word) {
    visit(word,
          [=](Key limit) KD_INLINE_LAMBDA { return bits_below(keys + word * kKeysAtOnce, limit); });
  }
  visit(last, [=](Key limit) KD_INLINE_LAMBDA {
    return bits_below(keys + count - kKeysAtOnce, limit) >> -count % kKeysAtOnce;
  });
}

typedef Key NativeKeys __attribute__((vector_size(4 * native::kWords), aligned(2), may_alias));
constexpr size_t kNativeKeys = sizeof(NativeKeys) / sizeof(Key);

KD_INLINE size_t count_below(const Key* keys, size_t count, Key limit) {
  // Tallies in a register take fewer steps than bits do, but then have to be added up.
  constexpr size_t kStep = 4 * kNativeKeys, kLeastTallied = 256, kMostTallied = 1 << 14;
  size_t total = 0;
  while (count > kLeastTallied) {
    const size_t size = std::min((count - 1) / kStep * kStep, kMostTallied);
    const NativeKeys* some = reinterpret_cast<const NativeKeys*>(keys);
    NativeKeys tallies = {};
    for (size_t i = 0; i < size / kNativeKeys; i += 4) {
      tallies -= ((some[i] < limit) + (some[i + 1] < limit)) +
                 ((some[i + 2] < limit) + (some[i + 3] < limit));
    }
    u64 parts[sizeof tallies / 8], joined = 0;
    std::memcpy(parts, &tallies, sizeof parts);
    for (const u64 part : parts) joined += part;
    total += joined * 0x0001'0001'0001'0001 >> 48, keys += size, count -= size;
  }
  for_each_word(keys, count,
                [&](size_t, auto below) KD_INLINE_LAMBDA { total += count_bits(below(limit)); });
  return total;
}

// The least key that is not below the limit. There is one, and they are at least eight.
KD_INLINE Key least_from(const Key* keys, size_t count, Key limit) {
  typedef u16 Heights __attribute__((vector_size(16)));
  const auto heights = [&](size_t at)
                           KD_INLINE_LAMBDA { return Heights(eight_at(keys + at)) - u16(limit); };
  Heights lowest = heights(count - kLanes);
  for (size_t at = 0; at + kLanes < count; at += kLanes)
    lowest = heights(at) < lowest ? heights(at) : lowest;
#if defined(__x86_64__)
  return limit + _mm_extract_epi16(_mm_minpos_epu16(__m128i(lowest)), 0);
#else
  const auto each = bit_cast<std::array<u16, kLanes> >(lowest);
  return limit + *std::min_element(each.begin(), each.end());
#endif
}

// Settles one bit at a time by counting, which moves nothing.
inline Key key_at_rank(const Key* keys, size_t count, size_t rank) {
  int found = kLeastKeyOfAxis;
  for (int step = 1 << 15; step; step /= 2) {
    const size_t smaller = count_below(keys, count, found + step);
    if (smaller == rank && count >= kLanes) return least_from(keys, count, found + step);
    found += step & -int(smaller <= rank);
  }
  return found;
}

// Sets a bit in `left` for each key below the median, and in `tied` for each that equals it.
KD_INLINE void mark_sides(const Key* keys, size_t count, Key median, u32* left, u32* tied) {
  for_each_word(keys, count, [&](size_t word, auto below) KD_INLINE_LAMBDA {
    const u32 smaller = below(median);
    left[word] = smaller, tied[word] = below(median + 1) & ~smaller;
  });
}

// For each pattern of eight bits, the bytes to gather so that the chosen keys come first.
inline constexpr auto kKeyOrders = [] {
  std::array<std::array<u8, 16>, 256> orders = {};
  for (int bits = 0; bits < 256; ++bits) {
    for (int byte = 0, kept = 0; byte < 16; ++byte) {
      if (bits >> byte / 2 & 1) orders[bits][kept++] = byte;
    }
  }
  return orders;
}();

// Moves the keys that have a bit to the front.
KD_INLINE EightKeys chosen_first(EightKeys keys, unsigned bits) {
#if defined(__x86_64__)
  return EightKeys(_mm_shuffle_epi8(__m128i(keys), bit_cast<__m128i>(kKeyOrders[bits])));
#elif defined(__aarch64__)
  return EightKeys(vqtbl1q_u8(uint8x16_t(keys), bit_cast<uint8x16_t>(kKeyOrders[bits])));
#else
  EightKeys chosen;
  for (int i = 0; i < kLanes; ++i) chosen[i] = keys[kKeyOrders[bits][2 * i] / 2];
  return chosen;
#endif
}

// Each word must fit a key.
KD_INLINE EightKeys keys_of(const Words& words) {
#if defined(__x86_64__)
  __m128i halves[2];
  std::memcpy(halves, &words, sizeof halves);
  return EightKeys(_mm_packs_epi32(halves[0], halves[1]));
#else
  EightKeys keys;
  for (int i = 0; i < kLanes; ++i) keys[i] = words.at(i);
  return keys;
#endif
}

KD_INLINE void store(EightKeys keys, Key* out) { std::memcpy(out, &keys, sizeof keys); }

}  // namespace kd
