#include "bind/interpreter.hpp"
#include "build/build.hpp"
#include "build/route.hpp"
#include "tree/coordinates.hpp"
#include "tree/fit.hpp"

namespace kd {
namespace {

using namespace nb::literals;
using Points = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
// As bytes, because within records they need not be aligned.
using Numbers = nb::ndarray<const u8, nb::ndim<2>, nb::device::cpu>;

using Sections = std::array<Span<u8>, 6>;  // in the order of Arrays' members

class Writer {
 public:
  Writer(u64 count, int dims, int depth, int coordinate_bytes, int row_bytes, Sections sections)
      : sections_(sections), tree_(shaped(count, dims, depth, coordinate_bytes, row_bytes)) {
    const auto section = [&](int i) { return sized(sections[i], section_sizes(tree_)[i]); };
    tree_.split_axes = reinterpret_cast<u16*>(section(0)), tree_.split_values = section(1);
    tree_.boxes = section(2), tree_.least_rows = section(3);
    tree_.points = section(4), tree_.rows = section(5);
  }

  void build(int level, u64 node, Points source, Numbers numbering, bool extreme, bool cycle_axes,
             int workers, nb::callable report) const {
    PointRows rows = rows_of(level, node, source);
    if (numbering.is_valid()) {
      require(numbering.shape(0) == source.shape(0) && numbering.shape(1) == sizeof(u64));
      rows.first_row = numbering.data();
      rows.row_stride = numbering.stride(0);
    }
    const auto work = [&](Job& job) {
      build_subtree(tree_, {level, node}, rows, extreme ? kExtreme : kOrdinary, cycle_axes, job);
    };
    run_job(workers, work, [&](size_t done) { report(done); });
  }

  void arrange(int level, u64 node, Points source, int workers) const {
    const PointRows rows = rows_of(level, node, source);
    run_job(workers, [&](Job& job) { arrange_points(tree_, {level, node}, rows, job); });
  }

  void fit(int tier, u64 first, u64 end, bool has_splits, int workers) const {
    require(tier >= 0 && tier <= tree_.leaf_tier && first <= end && end <= tree_.nodes_in(tier));
    run_job(workers, [&](Job& job) {
      fit_boxes(tree_, tier, first, end, job);
      if (has_splits) check_sides(tree_, tier, first, end);
    });
  }

 private:
  PointRows rows_of(int level, u64 node, const Points& source) const {
    require(level >= 0 && level <= tree_.depth && node < u64{1} << level);
    require(source.shape(0) == tree_.start(level, node + 1) - tree_.start(level, node));
    require(source.shape(1) == size_t(tree_.dims) && source.itemsize() == tree_.coordinate_bytes());
    require(source.stride(1) == 1 || tree_.dims == 1 || !source.size());
    return {static_cast<const u8*>(source.data()), source.stride(0) * i64(source.itemsize())};
  }

  Sections sections_;
  Arrays tree_;
};

template <class T>
int magnitude_of(Span<const T> values, int workers) {
  Magnitude worst = kOrdinary;
  run_job(workers, [&](Job& job) { worst = worst_magnitude(values.data(), values.size(), job); });
  return worst;
}

void to_unit_vectors(Span<const double> degrees, int latitude_axis, Span<double> out, int workers) {
  const size_t count = degrees.size() / 2;
  require(out.size() == 3 * count && (latitude_axis == 0 || latitude_axis == 1));
  run_job(workers,
          [&](Job& job) { unit_vectors(degrees.data(), count, latitude_axis, out.data(), job); });
}

// Returns whether any has moved.
bool wrap_points(Span<double> points, Span<const double> periods) {
  const size_t m = periods.size();
  require(m && points.size() % m == 0);
  bool moved = false;
  for (double* value = points.data(); value < points.data() + points.size();) {
    for (size_t axis = 0; axis < m; ++axis, ++value) {
      const double inside = wrapped(*value, periods.data()[axis]);
      moved |= inside != *value;
      *value = inside;
    }
  }
  return moved;
}

// Copies degrees as it clamps them. Returns how many rows come before the first that is out of
// range.
size_t clamp_rows(Span<const double> degrees, int latitude_axis, Span<double> clamped,
                  bool allows_infinity, int workers) {
  constexpr size_t kSlice = 1 << 15;
  require(latitude_axis == 0 || latitude_axis == 1);
  double* const out = sized(clamped, degrees.size());
  const size_t count = degrees.size() / 2;
  std::vector<size_t> faults(count / kSlice + 1, count);
  const auto clamp = [&](size_t row, size_t end) {
    std::copy(degrees.data() + 2 * row, degrees.data() + 2 * end, out + 2 * row);
    for (double* point = out + 2 * row; row < end; ++row, point += 2) {
      const bool is_allowed = allows_infinity || std::isfinite(point[0] + point[1]);
      if (!is_allowed || !clamp_degrees(point, latitude_axis)) break;
    }
    if (row < end) faults[row / kSlice] = row;
  };
  if (count <= kSlice) return clamp(0, count), faults[0];
  run_job(workers, [&](Job& job) { job.for_each_slice(count, kSlice, clamp); });
  return *std::min_element(faults.begin(), faults.end());
}

void route(Span<const u8> records, size_t record_bytes, size_t coordinate_bytes,
           Span<const u8> bracket_bytes, size_t start, Span<u8> out, Span<i64> sizes, int workers) {
  const auto* brackets = reinterpret_cast<const Bracket*>(bracket_bytes.data());
  const size_t count = bracket_bytes.size() / sizeof(Bracket);
  require(start < count && count < 1 << 15 && (count & (count + 1)) == 0);
  require(sizes.size() == 2 * count + 1 && out.size() == records.size());
  require(records.size() >> 32 == 0);
  for (size_t i = 0; i < count; ++i) {
    require(brackets[i].axis >= 0 && (brackets[i].axis + 1) * coordinate_bytes + 8 <= record_bytes);
  }
  const Records input = {records.data(), records.size() / record_bytes, record_bytes,
                         coordinate_bytes == 4};
  run_job(workers, [&](Job& job) {
    route_records(input, brackets, count, start, out.data(), sizes.data(), job);
  });
}

void checksum_blocks(Span<const u8> bytes, Span<u32> checksums, int workers) {
  u32* out = sized(checksums, (bytes.size() + kBlockBytes - 1) / kBlockBytes);
  run_job(workers, [&](Job& job) { compute_checksums(bytes.data(), bytes.size(), out, job); });
}

}  // namespace

void bind_writing(nb::module_& module) {
  nb::class_<Writer>(module, "Writer")
      .def(nb::init<u64, int, int, int, int, Sections>(), "count"_a, "dims"_a, "depth"_a,
           "coordinate_bytes"_a, "row_bytes"_a, exact("sections"))
      .def("build", &Writer::build, "level"_a, "node"_a, exact("source"), exact_or_none("rows"),
           "extreme"_a, "cycle_axes"_a, "workers"_a, "report"_a)
      .def("arrange", &Writer::arrange, "level"_a, "node"_a, exact("source"), "workers"_a)
      .def("fit", &Writer::fit, "tier"_a, "first"_a, "end"_a, "has_splits"_a, "workers"_a);
  module.def("worst_magnitude", magnitude_of<double>, exact("values"), "workers"_a);
  module.def("worst_magnitude", magnitude_of<float>, exact("values"), "workers"_a);
  module.def("unit_vectors", to_unit_vectors, exact("degrees"), "latitude_axis"_a, exact("out"),
             "workers"_a);
  module.def("wrap_points", wrap_points, exact("points"), exact("periods"));
  module.def("clamp_degrees", clamp_rows, exact("degrees"), "latitude_axis"_a, exact("clamped"),
             "allows_infinity"_a, "workers"_a);
  module.def("route", route, exact("records"), "record_bytes"_a, "coordinate_bytes"_a,
             exact("brackets"), "start"_a, exact("out"), exact("sizes"), "workers"_a);
  module.def("checksum_blocks", checksum_blocks, exact("body"), exact("checksums"), "workers"_a);
  module.def("crc32c", [](nb::bytes bytes) {
    return crc32c(static_cast<const u8*>(bytes.data()), bytes.size());
  });
  module.def("affordable_helpers", os::affordable_helpers);
  module.attr("MOST_WRAPPING_ERROR") = kMostWrappingError;
  module.attr("COORDINATE_LIMIT") = kCoordinateLimit;
  module.attr("MAX_LONGITUDE") = int(kMaxLongitude);
  module.attr("DEGREE_SLACK") = kDegreeSlack;
  module.attr("EXTREME") = int{kExtreme};
  module.attr("UNUSABLE") = int{kUnusable};
}

}  // namespace kd
