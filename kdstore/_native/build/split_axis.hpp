// Chooses the axis of greatest variance. Points may lie in columns or in the caller's rows, and
// both ways take the same sums in the same order, so a tree does not depend on which was used.
#pragma once

#include "base/select.hpp"
#include "build/build.hpp"

namespace kd {

// Every point up to 256; beyond that, scattered runs of eight.
struct Sample {
  static constexpr size_t kMostRuns = 512;
  size_t starts[kMostRuns];
  size_t runs;
  size_t rest = 0;  // points after the last whole run

  explicit Sample(size_t count) {
    if (count <= 256) {
      runs = count / kLanes, rest = count % kLanes;
      for (size_t run = 0; run < runs; ++run) starts[run] = run * kLanes;
      return;
    }
    runs = std::clamp<size_t>(count / 64, 24, kMostRuns);
    for (size_t run = 0, stride = count / runs; run < runs; ++run) {
      starts[run] = run * stride + scatter(run, stride - kLanes + 1);
    }
  }

  size_t size() const { return runs * kLanes + rest; }
};

// Offsets are from the first point, which avoids cancellation far from zero.
struct Moments {
  Lanes total = 0.0, squares = 0.0;

  KD_INLINE void add(const Lanes& offsets) {
    total = total + offsets;
    squares = squares + offsets * offsets;
  }
  KD_INLINE Moments operator+(const Moments& other) const {
    return {total + other.total, squares + other.squares};
  }
};

// Proportional to the variance.
template <class Number>
KD_INLINE Number spread(const Number& total, const Number& squares, size_t count) {
  return squares * double(count) - total * total;
}

struct WidestAxis {
  int axis;  // stays as given if no axis has any spread
  double spread = 0;

  KD_INLINE void offer(int other_axis, double other_spread) {
    axis = other_spread > spread ? other_axis : axis;
    spread = std::max(spread, other_spread);
  }
};

template <class T>
int widest_axis(const T* columns, size_t count, int dims, WidestAxis widest) {
  const Sample sample(count);
  for (int axis = 0; axis < dims; ++axis, columns += count) {
    const Lanes origin = columns[0];
    Moments moments;
    for (size_t run = 0; run < sample.runs; ++run) {
      moments.add(Lanes::load(columns + sample.starts[run]) - origin);
    }
    if (sample.rest) {
      const Lanes values = Lanes::load_first(columns + count - sample.rest, sample.rest);
      moments.add(choose(first_bits(sample.rest), values - origin, 0.0));
    }
    widest.offer(axis, spread(sum(moments.total), sum(moments.squares), sample.size()));
  }
  return widest.axis;
}

// Here a lane is an axis.
template <class T, class Place>
int widest_axis(PointRows source, const Place* places, size_t count, int dims, WidestAxis widest) {
  const Sample sample(count);
  const int width = std::min(dims, kLanes);
  for (int done = 0; done < dims; done += kLanes) {
    const int first = std::min(done, dims - width);
    const auto load = [&](size_t i) KD_INLINE_LAMBDA {
      const T* values = source.at<T>(places[i]) + first;
      return width == kLanes ? Lanes::load(values) : Lanes::load_first(values, width);
    };
    const Lanes origin = load(0);
    Moments parts[kLanes];
    for (size_t i = 0; i < kLanes; ++i) {
      Moments part;
      for (size_t run = 0; run < sample.runs; ++run)
        part.add(load(sample.starts[run] + i) - origin);
      if (i < sample.rest) part.add(load(count - sample.rest + i) - origin);
      parts[i] = part;
    }
    const Moments moments = sum(parts);
    double spreads[kLanes];
    spread(moments.total, moments.squares, sample.size()).store(spreads);
    for (int lane = 0; lane < width; ++lane) widest.offer(first + lane, spreads[lane]);
  }
  return widest.axis;
}

}  // namespace kd
