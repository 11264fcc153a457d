#include "tree/encoded_points.hpp"

#include "base/words.hpp"
#include "tree/sphere.hpp"

namespace kd {
namespace {

KD_INLINE void store_values(const Lanes& values, double* out) { values.store(out); }
KD_INLINE void store_values(const Lanes& values, float* out) { narrowed(values).store(out); }

template <class T>
KD_INLINE void write_steps(const Grid& grid, Run steps, size_t count, T* out) {
  const Lanes step = grid.step, origin = grid.origin, divisor = grid.divisor;
  const auto undivided = [&](const Longs& shifted) KD_INLINE_LAMBDA {
    return (shifted.as_floats() - kWholeShift) * step + origin;
  };
  steps.base += bit_cast<u64>(kWholeShift);
  if (grid.divisor == 1) {
    return for_each_eight(steps, count, [&](const Longs& x, size_t at) KD_INLINE_LAMBDA {
      store_values(undivided(x), out + at);
    });
  }
  for_each_eight(steps, count, [&](const Longs& x, size_t at) KD_INLINE_LAMBDA {
    store_values(undivided(x) / divisor, out + at);
  });
}

// Adds a run to the bits of floats.
template <class T>
KD_INLINE void add_bits(const Run& run, size_t count, T* out) {
  using Bits = std::conditional_t<sizeof(T) == 8, u64, u32>;
  for_each_eight(run, count, [&](const Longs& x, size_t at) KD_INLINE_LAMBDA {
    u64 added[kLanes];
    Bits bits[kLanes];
    x.store(added), std::memcpy(bits, out + at, sizeof bits);
    for (int i = 0; i < kLanes; ++i) bits[i] += added[i];
    std::memcpy(out + at, bits, sizeof bits);
  });
}

}  // namespace

std::pair<const u8*, size_t> EncodedPoints::bytes_of(const Leaf& leaf) const {
  if (axes_.empty()) {
    return {reinterpret_cast<const u8*>(plain_degrees(leaf)), 2 * leaf.count * sizeof(double)};
  }
  const u64 start = starts_[leaf.number], end = starts_[leaf.number + 1];
  if (start > end || end > size_) blocks_.fail("a packed leaf lies outside its section");
  return {bytes_ + start, end - start};
}

void EncodedPoints::want(const Leaf& first, const Leaf& end, bool are_all, Depth depth,
                         FetchList& list) const {
  const bool has_starts = starts_.want(first.number, end.number + 1, Depth::kValues, list);
  if (!has_starts) starts_.want_early(first.number, end.number, list);
  if (depth == Depth::kDirectory) return;
  if (axes_.empty()) {
    list.want(blocks_, plain_degrees(first), 2 * (end.begin - first.begin) * sizeof(double));
  } else if (are_all) {
    list.want(blocks_, bytes_, size_);
  } else if (has_starts) {
    const u8 *start = first_byte(first), *stop = first_byte(end);
    if (start < stop) list.want(blocks_, start, stop - start);
  }
}

KD_INLINE EncodedPoints::AxisRuns EncodedPoints::next_axis(const PackedAxis& axis, size_t count,
                                                           u64& at) const {
  const auto run_after = [&](size_t head_bytes, u8 head, u64 base) KD_INLINE_LAMBDA {
    const u64 start = at + head_bytes;
    at = start + run_bytes(count, width_in(head));
    if (KD_UNLIKELY(at > size_)) blocks_.fail("a packed leaf runs past its section");
    return Run{bytes_ + start, width_in(head), base};
  };
  const u8 head = read_once(bytes_ + at);
  const u64 base = axis.least + (load_word(bytes_ + at + 1) & first_bits(8 * axis.base_bytes));
  const Run steps = run_after(1 + axis.base_bytes, head, base);
  if (!(head & PackedAxis::kHasCorrections)) return {steps, {bytes_, 0, 0}};
  const u8 second = read_once(bytes_ + at);
  return {steps, run_after(1, second, corrections_base(width_in(second)))};
}

// What an axis's last eight overrun is overwritten by the next.
template <class T>
KD_INLINE void EncodedPoints::unpack(const Leaf& leaf, T* out) const {
  const size_t count = leaf.count;
  u64 at = std::min<u64>(starts_.unchecked(leaf.number), size_);
  for (const PackedAxis& axis : axes_) {
    const AxisRuns runs = next_axis(axis, count, at);
    if (axis.grid.is_real()) {
      write_steps(axis.grid, runs.steps, count, out);
    } else if constexpr (sizeof(T) == 8) {
      for_each_eight(runs.steps, count, [&](const Longs& x, size_t i) KD_INLINE_LAMBDA {
        x.as_floats().store(out + i);
      });
    } else {
      std::fill_n(out, count + kLanes, 0), add_bits(runs.steps, count, out);
    }
    if (runs.corrections.width) add_bits(runs.corrections, count, out);
    out += count;
  }
}

void EncodedPoints::decode(const Leaf& leaf, void* out) const {
  if (!axes_.empty() && axes_[0].grid.is_single) return unpack(leaf, static_cast<float*>(out));
  const size_t count = leaf.count;
  double *const points = static_cast<double*>(out), *const spare = points + 3 * count + kLanes;
  if (!axes_.empty()) unpack(leaf, latitude_axis_ < 0 ? points : spare);
  if (latitude_axis_ < 0) return;
  const double* degrees = axes_.empty() ? plain_degrees(leaf) : spare;
  const double *latitudes = degrees + latitude_axis_ * count,
               *longitudes = degrees + (1 - latitude_axis_) * count;
  // The last eight come first, as they overrun the start of the next axis.
  for (size_t at = (count + kLanes - 1) / kLanes * kLanes; at;) {
    at -= kLanes;
    Lanes vectors[3];
    unit_vectors(Lanes::load(latitudes + at), Lanes::load(longitudes + at), vectors);
    KD_UNROLLED(axis, 3) vectors[axis].store(points + axis * count + at);
  }
}

void EncodedPoints::decode_point(const Leaf& leaf, size_t index, double* out) const {
  if (axes_.empty()) {
    out[0] = plain_degrees(leaf)[index], out[1] = plain_degrees(leaf)[leaf.count + index];
  } else {
    u64 at = std::min<u64>(starts_.unchecked(leaf.number), size_);
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const Grid& grid = axes_[axis].grid;
      const AxisRuns runs = next_axis(axes_[axis], leaf.count, at);
      out[axis] = grid.value_of(grid.bits_at(runs.steps[index]) + runs.corrections[index]);
    }
  }
  if (latitude_axis_ >= 0) unit_vector(out[latitude_axis_], out[1 - latitude_axis_], out);
}

}  // namespace kd
