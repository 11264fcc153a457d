#include "search/ranking.hpp"

namespace kd {
namespace {

using native::kWords;

// Above any key's entry, with room to add to it.
constexpr int kNoEntry = kInfiniteBits + (1 << 22);

constexpr size_t kMostAtOnce = 32;

template <size_t Count>
KD_INLINE void sort_entries(int* entries) {
  native::Words held[Count / kWords];
  std::memcpy(held, entries, sizeof held);
  network::sort<Count / kWords>(held);
  std::memcpy(entries, held, sizeof held);
}

// Meeting the added ones in reverse leaves the smaller half, rising and then falling.
template <size_t Capacity>
void merge_entries(int* entries, const int* added) {
  constexpr int kCount = Capacity / kWords, kMet = std::min(Capacity, kMostAtOnce) / kWords;
  auto* own = reinterpret_cast<native::Words*>(entries);
  native::Words held[kCount];
#pragma GCC unroll 64
  for (int i = 0; i < kCount; ++i) {
    held[i] = own[i];
    if (const int other = kCount - 1 - i; other < kMet) {
      const native::Words falling = reinterpret_cast<const native::Words*>(added)[other];
      held[i] = native::min(held[i], network::reversed(falling));
    }
  }
  network::merge<kCount>(held);
#pragma GCC unroll 64
  for (int i = 0; i < kCount; ++i) own[i] = held[i];
}

}  // namespace

Ranking::Ranking(size_t ranks, size_t most_keys)
    : number_mask_(first_bits(64 - __builtin_clzll(most_keys))) {
  static constexpr std::pair<size_t, Merge> kSizes[] = {
      {16, merge_entries<16>},   {24, merge_entries<24>},
      {32, merge_entries<32>},   {48, merge_entries<48>},
      {72, merge_entries<72>},   {104, merge_entries<104>},
      {144, merge_entries<144>}, {kMostRanks, merge_entries<kMostRanks>}};
  const auto* size = kSizes;
  while (size->first < std::min(ranks, kMostRanks)) ++size;
  capacity_ = size->first, merge_ = size->second;
}

void Ranking::clear(double typical) {
  for (size_t at = 0; at < capacity_; at += kLanes) Words(kNoEntry).store(entries_ + at);
  if (!(typical > 1e-270 && typical < 1e270)) typical = 1;
  // A power of two, so that scaling is exact.
  const u64 exponent = bit_cast<u64>(typical) >> 52;
  unit_ = bit_cast<double>(exponent << 52), scale_ = bit_cast<double>((2046 - exponent) << 52);
}

void Ranking::add(const double* keys, size_t begin, size_t end) {
  for (; begin < end; begin += kMostAtOnce) {
    alignas(32) int added[kMostAtOnce];
    const int count = std::min(kMostAtOnce, end - begin);
    const auto read = [&](int first, int last) KD_INLINE_LAMBDA {
      for (int at = first; at < last; at += kLanes) {
        const Words bits = bits_of(narrowed(Lanes::load(keys + begin + at) * scale_));
        Words own = (bits & ~number_mask_) | counting_from(begin + at);
        const Words lanes = counting_from(at);
        KD_UNROLLED(i, kWordParts) own.part[i] = lanes.part[i] < count ? own.part[i] : kNoEntry;
        own.store(added + at);
      }
    };
    for (size_t at = kLanes; at < kMostAtOnce; at += kLanes) Words(kNoEntry).store(added + at);
    if (count <= 8) {
      read(0, 8), sort_entries<8>(added);
    } else if (count <= 16) {
      read(0, 16), sort_entries<16>(added);
    } else {
      read(0, 32), sort_entries<32>(added);
    }
    merge_(entries_, added);
  }
}

}  // namespace kd
