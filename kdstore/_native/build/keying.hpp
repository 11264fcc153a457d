// Turns a node's coordinates into keys, and chooses from those the axis of greatest variance.
#pragma once

#include <numeric>
#include <vector>

#include "base/select.hpp"
#include "base/words.hpp"
#include "build/build.hpp"
#include "build/partition.hpp"

namespace kd {

// Runs of eight from a node: all its points up to 128, and beyond that some scattered ones.
struct Sample {
  static constexpr size_t kFewRuns = 16, kMostRuns = 256;
  size_t starts[kMostRuns];
  size_t runs;
  size_t rest = 0;  // points after the last whole run

  explicit Sample(size_t count) {
    if (count <= kFewRuns * kLanes) {
      runs = count / kLanes, rest = count % kLanes;
      for (size_t run = 0; run < runs; ++run) starts[run] = run * kLanes;
      return;
    }
    runs = std::clamp<size_t>(count / 64, kFewRuns, kMostRuns);
    for (size_t run = 0, stride = count / runs; run < runs; ++run) {
      starts[run] = run * stride + scatter(run, stride - kLanes + 1);
    }
  }

  size_t size() const { return runs * kLanes + rest; }
  size_t operator[](size_t i) const {
    return i < runs * kLanes ? starts[i / kLanes] + i % kLanes : i;
  }
};

// How the points of one node, and of those below it, have been given keys.
class Keying {
 public:
  static constexpr int kMostWidth = 16;
  static constexpr int kTooCoarse = -1;

  // The keys span a sample of the points, and a little more. In many dimensions, only the axes that
  // vary most get any; or with `cycles`, those whose turn comes next.
  template <class T, class Place>
  Keying(T, PointRows source, const Place* places, size_t count, int dims, int level, bool cycles)
      : width_(std::min(dims, kMostWidth)),
        level_(level),
        has_all_(dims == width_),
        cycles_(cycles) {
    const Sample sample(count);
    const auto point = [&](size_t i) { return source.at<T>(places[sample[i]]); };
    for (int i = 0; i < width_; ++i) axes_[i] = (level + i) % dims;
    if (!has_all_ && !cycles) choose_axes(point, sample.size(), dims);
    T lows[kMostWidth], highs[kMostWidth];
    for (int i = 0; i < width_; ++i) lows[i] = highs[i] = point(0)[axes_[i]];
    const size_t step = count > kEveryPointUpTo ? 3 : 1;
    for (size_t j = 1; j < sample.size(); j += step) {
      const T* own = point(j);
      for (int i = 0; i < width_; ++i)
        lows[i] = std::min(lows[i], own[axes_[i]]), highs[i] = std::max(highs[i], own[axes_[i]]);
    }
    double spans[kMostWidth], widest = 0;
    for (int i = 0; i < width_; ++i) {
      const double low = lows[i], high = highs[i], span = high - low;
      spans[i] = span > 1e-290 && span < 1e301 ? span : 0, widest = std::max(widest, spans[i]);
      centres_[i] = low / 2.0 + high / 2.0, scales_[i] = spans[i] ? kKeysInSpan / spans[i] : 0;
    }
    for (int i = 0; i < width_; ++i)
      weights_[i] = widest ? spans[i] / widest * (spans[i] / widest) : 0;
    is_blank_ = !widest;
  }

  int width() const { return width_; }
  int axis_of(int column) const { return axes_[column]; }

  // Writes the keys of points whose places are there already.
  template <class T, class Place>
  void write(PointRows source, const Columns<Place> points, size_t count) const {
    const Keying own = *this;  // a copy, which no store below can be taken to change
    const auto write_eight = [&](const Place* places, auto store_keys) KD_INLINE_LAMBDA {
      const T* eight[kLanes];
      for (int i = 0; i < kLanes; ++i) eight[i] = source.at<T>(places[i]);
      for (int column = 0; column < own.width_; ++column) {
        const Lanes values =
            Lanes::of([&](int i) KD_INLINE_LAMBDA { return eight[i][own.axes_[column]]; });
        const Singles scaled = narrowed((values - own.centres_[column]) * own.scales_[column]);
        store_keys(keys_of(truncated(clamped(scaled, kGreatestKeyOfAxis))), points.column(column));
      }
    };
    if (count < kLanes) {
      Place places[kLanes];
      for (size_t i = 0; i < kLanes; ++i) places[i] = points.places[i % count];
      return write_eight(
          places, [&](EightKeys keys, Key* out) { std::memcpy(out, &keys, count * sizeof(Key)); });
    }
    for (size_t next = 0; next < count; next += kLanes) {
      const size_t at = std::min(next, count - kLanes);
      write_eight(points.places + at,
                  [&](EightKeys keys, Key* out) KD_INLINE_LAMBDA { store(keys, out + at); });
    }
  }

  // Returns the column to split a node by, or kTooCoarse if the node needs keys of its own.
  template <class Place>
  int column_for(const Columns<Place> points, size_t count, int level) const {
    const int age = level - level_;
    if (!has_all_ && age >= kMostAge) return kTooCoarse;
    int widest = age % width_;
    if (cycles_ || is_blank_) return widest;
    const Sample sample(count);
    double most = 0;
    for (int i = 0; i < width_; ++i) {
      const double own = weights_[i] * spread(points.column(i), count, sample);
      widest = own > most ? i : widest, most = std::max(most, own);
    }
    return age && most < kLeastVariance * sample.size() * sample.size() ? kTooCoarse : widest;
  }

 private:
  static constexpr double kKeysInSpan = 48000;
  static constexpr size_t kEveryPointUpTo = 1024;

  // Variances come from the leading 12 bits, whose squares add up in 32.
  static constexpr int kDroppedBits = 4;
  static constexpr double kLeastVariance = 16;

  // After so many levels, axes that have no keys may well be the widest.
  static constexpr int kMostAge = 12;

  template <class Point>
  void choose_axes(Point point, size_t count, int dims) {
    std::vector<double> totals(dims), squares(dims);
    for (size_t i = 0; i < count; ++i) {
      const auto *origin = point(0), *own = point(i);
      for (int axis = 0; axis < dims; ++axis) {
        const double offset = double(own[axis]) - origin[axis];
        totals[axis] += offset, squares[axis] += offset * offset;
      }
    }
    for (int axis = 0; axis < dims; ++axis) {
      squares[axis] = std::max(0.0, squares[axis] * count - totals[axis] * totals[axis]);
    }
    for (int i = 0; i < width_; ++i) {
      axes_[i] = std::max_element(squares.begin(), squares.end()) - squares.begin();
      squares[axes_[i]] = -1;
    }
  }

  // The variance of the sample's keys, times the square of its size.
  static KD_INLINE double spread(const Key* keys, size_t count, const Sample& sample) {
    typedef int Sums __attribute__((vector_size(16)));
    const auto products = [](EightKeys a, EightKeys b) KD_INLINE_LAMBDA {
#if defined(__x86_64__)
      return Sums(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
      return Sums{a[0], a[2], a[4], a[6]} * Sums{b[0], b[2], b[4], b[6]} +
             Sums{a[1], a[3], a[5], a[7]} * Sums{b[1], b[3], b[5], b[7]};
#endif
    };
    typedef u32 Squares __attribute__((vector_size(16)));
    Sums totals = {};
    Squares squares = {};
    const auto add = [&](EightKeys some) KD_INLINE_LAMBDA {
      some >>= kDroppedBits;
      totals += products(some, EightKeys{} + 1), squares += Squares(products(some, some));
    };
    for (size_t run = 0; run < sample.runs; ++run) add(eight_at(keys + sample.starts[run]));
    add(eight_at(keys + count - kLanes) & (EightKeys{7, 6, 5, 4, 3, 2, 1, 0} < Key(sample.rest)));
    const i64 total = totals[0] + totals[1] + totals[2] + totals[3];
    return (i64(squares[0]) + squares[1] + squares[2] + squares[3]) * i64(sample.size()) -
           total * total;
  }

  int width_, level_;
  bool has_all_, cycles_, is_blank_;
  int axes_[kMostWidth];
  double centres_[kMostWidth], scales_[kMostWidth], weights_[kMostWidth];
};

}  // namespace kd
