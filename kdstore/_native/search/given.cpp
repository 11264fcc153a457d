#include "search/given.hpp"

#include <cmath>

#include "search/prefetch.hpp"
#include "tree/coordinates.hpp"
#include "tree/sphere.hpp"

namespace kd {
namespace {

// 32 MB of converted queries.
constexpr size_t kMostValues = 1 << 22;
constexpr size_t kSliceValues = 1 << 15;

// Stored longitudes keep the caller's convention, so a box is tried on every turn.
constexpr int kTurnsEachWay = kMaxLongitude / 360 + 1;

template <class T>
void read_as(const Numbers& numbers, size_t begin, size_t end, double* out, size_t stride) {
  for (; begin < end; ++begin, out += stride) {
    const u8* item = numbers.first + i64(begin) * numbers.row_stride;
    for (size_t axis = 0; axis < numbers.width; ++axis, item += numbers.item_stride) {
      T value;
      std::memcpy(&value, item, sizeof value);
      if (KD_UNLIKELY(numbers.swapped))
        std::reverse_copy(item, item + sizeof value, reinterpret_cast<u8*>(&value));
      out[axis] = value;
      if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        const bool fits =
            out[axis] < double(std::numeric_limits<T>::max()) && T(out[axis]) == value;
        if (!fits) out[axis] = std::nan("");
      }
    }
  }
}

}  // namespace

void Numbers::read(size_t begin, size_t end, double* out, size_t stride) const {
  static constexpr decltype(&read_as<double>) kReaders[] = {
      read_as<double>,       read_as<float>,       read_as<i64>, read_as<std::int32_t>,
      read_as<std::int16_t>, read_as<std::int8_t>, read_as<u64>, read_as<u32>,
      read_as<u16>,          read_as<u8>};
  kReaders[type](*this, begin, end, out, stride);
}

const double* Numbers::as_doubles() const {
  const bool packed = (width == 1 || item_stride == sizeof(double)) &&
                      (rows <= 1 || row_stride == i64(width * sizeof(double)));
  const bool aligned = reinterpret_cast<std::uintptr_t>(first) % sizeof(double) == 0;
  return type == kFloat64 && !swapped && packed && aligned ? reinterpret_cast<const double*>(first)
                                                           : nullptr;
}

Queries Queries::of_points(const Forest& forest, Numbers points, Values holding, u64 hits_each) {
  return Queries(kPoints, forest, points, {}, holding, hits_each);
}
Queries Queries::of_boxes(const Forest& forest, Numbers lows, Numbers highs) {
  return Queries(kBoxes, forest, lows, highs);
}
Queries Queries::of_stored_points(const Forest& source) { return Queries(kStored, source); }

Queries::Queries(Kind kind, const Forest& forest, Numbers numbers, Numbers highs, Values holding,
                 u64 hits_each)
    : kind_(kind),
      forest_(forest),
      geometry_(forest.snapshot.geometry),
      numbers_(numbers),
      highs_(highs),
      holding_(holding),
      hits_each_(hits_each) {
  if (kind == kStored) {
    size_ = batch_size_ = batch_.emplace(forest).size();
    extreme_ = forest.is_extreme();
    return;
  }
  if (kind == kBoxes) {
    pieces_ = geometry_.sphere_radius ? 2 * kTurnsEachWay : geometry_.periods.empty() ? 1 : 2;
  }
  stride_ = kind == kBoxes ? 2 * pieces_ * geometry_.m : geometry_.dims();
  size_ = numbers.rows;
  batch_size_ = std::min(Batch::kMaxQueries, kMostValues / stride_);
}

void Queries::for_each_batch(Job& job, Visit visit) {
  for (size_t begin = 0; begin < size_; begin += batch_size_) {
    if (!batch_ || !are_kept()) prepare(begin, std::min(size_, begin + batch_size_), job);
    visit(*batch_, begin, extreme_);
  }
}

void Queries::prepare(size_t begin, size_t end, Job& job) {
  batch_.reset();
  const size_t count = end - begin;
  const bool flat = !geometry_.sphere_radius && geometry_.periods.empty();
  const double* values = flat && holding_ == kInPlace ? numbers_.as_doubles() : nullptr;
  Magnitude worst = kUnusable;
  if (values) worst = worst_magnitude(values += begin * stride_, count * stride_, job);
  if (worst == kUnusable) {
    if (!values_.get()) values_ = Buffer<double>(count * stride_);
    values = values_.get();
    // Threads take slices in order, so the first bad row is among those that they meet.
    std::atomic<size_t> first_bad = end;
    job.for_each_slice(count, kSliceValues / stride_ + 1, [&](size_t from, size_t to) {
      try {
        if (begin + from < first_bad) convert(begin + from, begin + to, &values_[from * stride_]);
      } catch (const BadRow& bad) {
        for (size_t known = first_bad; bad.row < known;)
          first_bad.compare_exchange_weak(known, bad.row);
      }
    });
    if (first_bad < end) throw BadRow{first_bad};
    worst = kind_ == kPoints ? worst_magnitude(values, count * stride_, job) : kOrdinary;
  }
  extreme_ = worst != kOrdinary;
  const QueryRows rows = {values, count, stride_, begin};
  if (forest_.outlook) prefetch_for(forest_, rows, kind_ == kBoxes ? pieces_ : 0, job);
  batch_.emplace(forest_, rows, hits_each_, job);
}

void Queries::convert(size_t begin, size_t end, double* out) const {
  numbers_.read(begin, end, out, stride_);
  if (kind_ == kBoxes) highs_.read(begin, end, out + geometry_.m, stride_);
  for (size_t row = begin; row < end; ++row, out += stride_) {
    if (!(kind_ == kBoxes ? to_pieces(out) : to_searched(out))) throw BadRow{row};
  }
}

bool Queries::is_lost_in_wrapping(double value, int axis) const {
  const double period = geometry_.periods[axis];
  if (value >= 0 || period == kInfinity) return false;
  const double least_scale = std::abs(value + period - period - value) / kMostWrappingError;
  if (-value >= least_scale || !forest_.snapshot.live_count()) return false;
  const auto& periods = geometry_.periods;
  if (std::min(1.0, *std::min_element(periods.begin(), periods.end())) >= least_scale) return false;
  std::vector<double> ends(2 * geometry_.m);
  forest_.read_extent(ends.data());
  return ends[geometry_.m + axis] < least_scale;
}

bool Queries::to_searched(double* point) const {
  for (int axis = 0; axis < geometry_.m; ++axis) {
    if (!(std::abs(point[axis]) <= kCoordinateLimit)) return false;
    if (geometry_.periods.empty()) continue;
    if (KD_UNLIKELY(point[axis] < 0) && is_lost_in_wrapping(point[axis], axis)) return false;
    point[axis] = wrapped(point[axis], geometry_.periods[axis]);
  }
  if (!geometry_.sphere_radius) return true;
  if (!clamp_degrees(point, geometry_.latitude_axis)) return false;
  unit_vector(point[geometry_.latitude_axis], point[1 - geometry_.latitude_axis], point);
  return true;
}

// From the lows and highs in the first piece. On each axis, the box is the union of its pieces.
bool Queries::to_pieces(double* box) const {
  const int m = geometry_.m, latitude_axis = geometry_.latitude_axis;
  const bool on_sphere = geometry_.sphere_radius;
  if (on_sphere && !(clamp_degrees(box, latitude_axis) && clamp_degrees(box + m, latitude_axis))) {
    return false;
  }
  for (int axis = 0; axis < m; ++axis) {
    const double low = box[axis], high = box[m + axis];
    double period = on_sphere && axis != latitude_axis ? 360 : kInfinity;
    if (!geometry_.periods.empty()) period = geometry_.periods[axis];
    if (std::isnan(low) || std::isnan(high) || (period == kInfinity && low > high)) return false;
    for (int piece = 0; piece < pieces_; ++piece) {
      double &first = box[2 * piece * m + axis], &last = box[(2 * piece + 1) * m + axis];
      if (period == kInfinity) {
        first = low, last = high;
      } else if (std::isinf(low) || std::isinf(high) || high - low >= period) {
        first = -kInfinity, last = kInfinity;
      } else if (on_sphere) {
        // Whole turns are added last, so on the caller's own turn each end is exact.
        const double turns = piece - kTurnsEachWay - std::floor(low / 360);
        first = low + 360 * turns;
        last = high + 360 * (turns + std::ceil(std::max(low - high, 0.0) / 360));
      } else if (is_lost_in_wrapping(low, axis) || is_lost_in_wrapping(high, axis)) {
        return false;
      } else {
        first = wrapped(low, period), last = wrapped(high, period);
        if (first > last) piece ? first = -kInfinity : last = kInfinity;
      }
    }
  }
  return true;
}

}  // namespace kd
