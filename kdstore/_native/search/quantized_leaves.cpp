// Why it drops nothing that is wanted. Let x and y be a point and a query, less the centre and
// times the scale, so that x lies within the points' limit. Let z be y clamped to the queries'
// wider one, and P and Q be x and z rounded.
//
//   |y - x|^2 >= |y - z|^2 + |z - x|^2, as on each axis z lies between y and x; and
//   |P - Q| <= |z - x| + |x - P| + |z - Q|.
//
// A key is the square of the true distance to within a factor of 1 + 2^-40. So for a point within
// the bound, |P - Q| <= sqrt(bound scale^2 - |y - z|^2) + |x - P| + |z - Q|, given a little slack
// for that and for rounding here. The left side is computed exactly, in integers.
#include "search/quantized_leaves.hpp"

#include <climits>
#include <cmath>

#include "base/words.hpp"

namespace kd {
namespace {

// Without an instruction for dot products, four products of a point's byte with a query's must fit
// in 16 bits. With one, a finer grid leaves fewer points in doubt.
constexpr QuantizedLeaves::Limits kCoarse = {53, 77}, kFine = {120, 127};
static_assert(4 * kCoarse.point * (kCoarse.offset() + kCoarse.query) <= INT16_MAX);

bool has_dot_product() {
#if defined(__AVX512F__)
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

constexpr double kSlack = 1e-3;  // far above the rounding of floats so small, in sums too

// Fewer points would not repay a query's quantising; more would leave the cache.
constexpr size_t kLeastPoints = 64, kMostBytes = 1 << 20;

constexpr int kDotWords = QuantizedLeaves::kQueries * 2;
typedef int Dots __attribute__((vector_size(4 * kDotWords), aligned(4), may_alias));

// Adds to each word the products of its eight bytes.
template <bool HasDotProduct>
KD_INLINE Dots with_products(Dots sums, Dots query, Dots points, Dots query_2, Dots points_2) {
#if defined(__AVX512F__)
  if constexpr (HasDotProduct) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(query), "v"(points));
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(query_2), "v"(points_2));
    return sums;
  }
  const __m512i fours = _mm512_add_epi16(_mm512_maddubs_epi16(__m512i(query), __m512i(points)),
                                         _mm512_maddubs_epi16(__m512i(query_2), __m512i(points_2)));
  return sums + Dots(_mm512_madd_epi16(fours, _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
  const __m256i fours = _mm256_add_epi16(_mm256_maddubs_epi16(__m256i(query), __m256i(points)),
                                         _mm256_maddubs_epi16(__m256i(query_2), __m256i(points_2)));
  return sums + Dots(_mm256_madd_epi16(fours, _mm256_set1_epi16(1)));
#elif defined(__x86_64__)
  const __m128i fours = _mm_add_epi16(_mm_maddubs_epi16(__m128i(query), __m128i(points)),
                                      _mm_maddubs_epi16(__m128i(query_2), __m128i(points_2)));
  return sums + Dots(_mm_madd_epi16(fours, _mm_set1_epi16(1)));
#elif defined(__aarch64__)
  const auto q = int8x16_t(query), p = int8x16_t(points);
  const auto q_2 = int8x16_t(query_2), p_2 = int8x16_t(points_2);
  const int16x8_t low =
      vmlal_s8(vmull_s8(vget_low_s8(q), vget_low_s8(p)), vget_low_s8(q_2), vget_low_s8(p_2));
  const int16x8_t high = vmlal_high_s8(vmull_high_s8(q, p), q_2, p_2);
  return vpadalq_s16(sums, vpaddq_s16(low, high));
#else
  KD_UNROLLED(i, 4) {
    sums += (query >> 8 * i & 0xFF) * (((points >> 8 * i & 0xFF) ^ 0x80) - 0x80);
    sums += (query_2 >> 8 * i & 0xFF) * (((points_2 >> 8 * i & 0xFF) ^ 0x80) - 0x80);
  }
  return sums;
#endif
}

KD_INLINE unsigned above(Dots sums, int threshold) {
#if defined(__AVX512F__)
  return native::bits_of_mask(_mm512_cmpgt_epi32_mask(__m512i(sums), _mm512_set1_epi32(threshold)));
#else
  return native::signs(native::Words(sums > threshold));
#endif
}

struct Sifting {
  const int *points, *starts, *const *queries, *thresholds;
  size_t quads, runs, stride;
  u8* survivors;
};

template <bool HasDotProduct>
void sift_runs(const Sifting work) {
  constexpr int kRegisters = QuantizedLeaves::kAbreast / kDotWords,
                kQueries = QuantizedLeaves::kQueries;
  const Dots *points = reinterpret_cast<const Dots*>(work.points),
             *starts = reinterpret_cast<const Dots*>(work.starts);
  const int* queries[kQueries];
  std::copy_n(work.queries, kQueries, queries);
  for (size_t run = 0; run < work.runs; ++run, starts += kRegisters) {
    Dots sums[kQueries][kRegisters];
#pragma GCC unroll 8
    for (int slot = 0; slot < kQueries; ++slot)
      KD_UNROLLED(i, kRegisters) sums[slot][i] = starts[i];
    size_t quad = 0;
    do {
#pragma GCC unroll 8
      for (int slot = 0; slot < kQueries; ++slot) {
        const Dots first = Dots{} + queries[slot][quad], second = Dots{} + queries[slot][quad + 1];
        KD_UNROLLED(i, kRegisters) {
          sums[slot][i] = with_products<HasDotProduct>(sums[slot][i], first, points[i], second,
                                                       points[kRegisters + i]);
        }
      }
      points += 2 * kRegisters;
    } while ((quad += 2) < work.quads);
#pragma GCC unroll 8
    for (int slot = 0; slot < kQueries; ++slot) {
      constexpr size_t kBytes = QuantizedLeaves::kAbreast / 8;
      u32 bits = 0;
      KD_UNROLLED(i, kRegisters) {
        bits |= above(sums[slot][i], work.thresholds[slot]) << i * kDotWords;
      }
      std::memcpy(work.survivors + slot * work.stride + run * kBytes, &bits, kBytes);
    }
  }
}

// Adding this leaves a small float's nearest integer in its lowest bits.
constexpr float kRounder = 0x1.8p23;

// Makes up for cutting a threshold and a point's start to integers, and for a strict comparison.
constexpr int kTruncations = 3;

}  // namespace

void QuantizedLeaves::cover(const Tree& tree, int tier, u64 parent) {
  dims_ = tree.dims, quads_ = (dims_ + kLanes - 1) / kLanes * 2, ++grid_;
  centre_.assign(4 * quads_, 0);
  double reach = 0;
  tree.with_coordinate_type([&](auto type) {
    const auto* ends = tree.group_boxes<decltype(type)>(tree.open_group(tier, parent));
    for (size_t axis = 0; axis < dims_; ++axis, ends += 2 * kLanes) {
      const double low = least(Lanes::load(ends)), high = greatest(Lanes::load(ends + kLanes));
      centre_[axis] = low / 2 + high / 2;
      reach = std::max({reach, high - centre_[axis], centre_[axis] - low});
    }
  });
  limits_ = has_dot_product() && dims_ <= kFine.most_dims() ? kFine : kCoarse;
  const bool suits = reach > 1e-150 && reach < 1e151 && dims_ <= limits_.most_dims();
  scale_ = suits ? limits_.point / reach : 0;
}

bool QuantizedLeaves::load(const Tree& tree, u64 parent, LeafReader& reader) {
  const u64 leaves = std::min<u64>(kLanes, tree.leaves());
  count_ = tree.leaf_start(parent * kLanes + leaves) - tree.leaf_start(parent * kLanes);
  if (!scale_ || count_ < kLeastPoints || count_ * dims_ > kMostBytes) return false;
  const size_t runs = (count_ + kAbreast - 1) / kAbreast, padded = (runs + 1) * kAbreast;
  staged_.resize(quads_ * padded), points_.resize(quads_ * padded), starts_.resize(padded);
  stride_ = runs * kAbreast / 8 + 16;
  survivors_.assign(kQueries * stride_, 0);
  tree.with_coordinate_type([&](auto type) { round_points<decltype(type)>(tree, parent, reader); });
  std::fill(starts_.begin() + count_, starts_.end(), INT_MIN / 2);
  for (size_t at = 0, out = 0; at < count_; at += kAbreast) {
    for (size_t quad = 0; quad < quads_; ++quad, out += kAbreast) {
      std::memcpy(&points_[out], &staged_[quad * padded + at], kAbreast * sizeof(int));
    }
  }
  return true;
}

template <class T>
void QuantizedLeaves::round_points(const Tree& tree, u64 parent, LeafReader& reader) {
  const size_t padded = starts_.size(), dims = dims_, quads = quads_;
  const double* centre = centre_.data();
  const Lanes scale = scale_;
  const float limit = limits_.point, twice_offset = 2 * limits_.offset();
  Lanes worst = 0.0;
  for (u64 leaf = parent * kLanes, done = 0; done < count_; ++leaf) {
    const u64 size = tree.leaf_at(leaf).count;
    const T* columns = reader.points<T>(tree, tree.leaf_at(leaf));
    // What a leaf's last eight overrun is overwritten by the next.
    for (u64 at = 0; at < size; at += kLanes) {
      Singles errors = 0.f, start = 0.f;
      int* out = &staged_[done + at];
      const T* values = columns + at;
      for (size_t quad = 0; quad < quads; ++quad, out += padded) {
        Words bytes = 0;
        KD_UNROLLED(i, 4) {
          if (4 * quad + i >= dims) break;
          __builtin_prefetch(values + size * dims);
          // A dead point may lie outside the boxes.
          const Singles x =
              clamped(narrowed((Lanes::load(values) - centre[4 * quad + i]) * scale), limit);
          const Singles shifted = x + kRounder, whole = shifted - kRounder;
          errors = errors + (x - whole) * (x - whole);
          start = start + whole * (whole + twice_offset);
          bytes = bytes | (bits_of(shifted) & 0xFF) << 8 * i;
          values += size;
        }
        bytes.store(out);
      }
      truncated(start * -0.5f).store(&starts_[done + at]);
      worst = max(worst, choose(first_bits(size - at), floats_in(bits_of(errors)), 0.0));
    }
    done += size;
  }
  point_error_ = std::sqrt(greatest(worst));
}

void QuantizedLeaves::round_query(const double* query, Rounded& rounded) const {
  Lanes outside = 0.0;
  Singles errors = 0.f, squares = 0.f;
  rounded.bytes.resize(quads_);
  for_each_lanes(query, dims_, [&](const Lanes& values, unsigned used, size_t at) KD_INLINE_LAMBDA {
    Lanes y = (values - Lanes::load(&centre_[at])) * scale_;
    if (used != 0xFF) y = choose(used, y, 0.0);
    const Lanes inside = min(max(y, -limits_.query), limits_.query);
    outside = outside + (y - inside) * (y - inside);
    const Singles z = narrowed(inside), shifted = z + kRounder, whole = shifted - kRounder;
    errors = errors + (z - whole) * (z - whole), squares = squares + whole * whole;
    const u64 bytes = low_bytes(bits_of(shifted) + limits_.offset());
    std::memcpy(&rounded.bytes[at / 4], &bytes, sizeof bytes);
  });
  rounded.grid = grid_, rounded.outside = sum(outside);
  rounded.error = std::sqrt(sum(floats_in(bits_of(errors))));
  rounded.squares = sum(floats_in(bits_of(squares)));
}

// |P - Q|^2 <= T just when (Q + offset) . P - (|P|^2 / 2 + offset sum(P)) >= (|Q|^2 - T) / 2.
void QuantizedLeaves::ask(size_t slot, const double* query, double bound, Rounded& rounded) {
  if (rounded.grid != grid_) round_query(query, rounded);
  const double within = bound * scale_ * scale_ * (1 + 1e-9) - rounded.outside * (1 - 1e-9);
  const double error = (point_error_ + rounded.error) * (1 + kSlack) + kSlack;
  const double reach = std::sqrt(within < 0 ? 0 : within) + error;
  const double threshold = (rounded.squares - reach * reach) / 2 - kTruncations;
  // With no bound the reach is infinite or NaN, and all survive.
  thresholds_[slot] = threshold > INT_MIN / 4 ? int(threshold) : INT_MIN / 4;
  std::fill(queries_ + slot, queries_ + kQueries, rounded.bytes.data());
}

void QuantizedLeaves::sift() {
  const Sifting work = {points_.data(), starts_.data(),   queries_,
                        thresholds_,    quads_,           (count_ + kAbreast - 1) / kAbreast,
                        stride_,        survivors_.data()};
  has_dot_product() ? sift_runs<true>(work) : sift_runs<false>(work);
}

}  // namespace kd
