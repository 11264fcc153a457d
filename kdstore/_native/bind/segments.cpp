// Segments: over a file's body, or built from a few points.
#include "bind/arguments.hpp"
#include "bind/reading.hpp"
#include "build/build.hpp"

namespace kd {
namespace {

using namespace nb::literals;

Tree tree_in(const Body& body, u64 count, int dims, int depth, int coordinate_bytes, int row_bytes,
             const Sections<const u8>& sections, u64 row_limit) {
  for (const Span<const u8>& section : sections) {
    require(!section.size() || (section.data() >= body.data() &&
                                section.data() + section.size() + kLanes * sizeof(double) <=
                                    body.data() + body.size()));
  }
  require(count <= row_limit && count >> kPositionBits == 0);
  return {make_arrays(count, dims, depth, coordinate_bytes, row_bytes, sections), row_limit, body};
}

void make_segment(Segment* segment, const Body& body, u64 count, int dims, int depth,
                  int coordinate_bytes, int row_bytes, Sections<const u8> searched,
                  Sections<const u8> own, int m, u64 row_limit, bool extreme) {
  const Tree tree =
      tree_in(body, count, dims, depth, coordinate_bytes, row_bytes, searched, row_limit);
  new (segment) Segment{
      body,
      tree,
      m == dims ? tree
                : tree_in(body, count, m, depth, coordinate_bytes, row_bytes, own, row_limit),
      extreme,
      count,
      nullptr};
}

void points_at(const Segment& segment, Span<const i64> positions, bool searched, Span<double> out) {
  const Tree& tree = searched ? segment.searched : segment.own;
  double* points = sized(out, positions.size() * tree.dims);
  Reading::of(segment.body, [&](Job& job) {
    read_points(tree, positions.data(), positions.size(), points, job);
  });
}

nb::object live_points(const Segment& segment, u64 begin, u64 end, Span<const u8> bits) {
  require(begin <= end && end <= segment.own.count);
  require(!bits.is_valid() || bits.size() >= (segment.own.row_limit + 7) / 8);
  const NewArray<i64> rows(end - begin);
  const NewArray<double> points(Dimensions(end - begin).add(segment.own.dims));
  size_t found = 0;
  Reading::of(segment.body, [&](Job&) {
    found = read_live_points(segment, begin, end, {bits.data()}, rows.data, points.data);
  });
  const nb::slice used(found);
  return nb::make_tuple(rows.object[used], points.object[used]);
}

nb::object live_extent(const Segment& segment, bool searched) {
  const Tree& tree = searched ? segment.searched : segment.own;
  const NewArray<double> ends(2 * tree.dims);
  Reading::of(segment.body, [&](Job&) { tree.read_live_extent(ends.data); });
  return ends.object;
}

Segment* without(const Segment& whole, nb::iterable pieces) {
  require(!whole.searched.live);
  Deletions deletions(whole);
  for (nb::handle piece : pieces) {
    const auto positions = nb::cast<Span<const i64>>(piece, false);
    run_job(1, [&](Job& job) { deletions.add(positions.data(), positions.size(), job); });
  }
  return new Segment(deletions.rest());
}

// A copy of plain, usable points that are no more than `most_values` numbers; else None.
nb::object copy_of_few_points(nb::handle data, size_t most_values) {
  GivenPoints given;
  const bool is_long = PyList_Check(data.ptr()) && nb::len(data) > most_values;
  if (is_long || !given.read(data, 0) || given.shape.count() != 1) return nb::none();
  const Numbers& numbers = given.numbers;
  const size_t values = numbers.rows * numbers.width;
  // numpy decides the type of a list that has float32 in it.
  if (given.lists_float32 || values > most_values || numbers.width > kMaxDims) return nb::none();
  const NewArray<double> copy(given.shape.add(numbers.width));
  numbers.read(0, numbers.rows, copy.data, numbers.width);
  if (worst_magnitude(copy.data, values) == kUnusable) return nb::none();
  if (numbers.type != Numbers::kFloat32) return copy.object;
  const NewArray<float> narrow(given.shape);
  std::copy_n(copy.data, values, narrow.data);
  return narrow.object;
}

Segment* build_from(nb::handle points, nb::handle degrees, int depth, bool cycle_axes) {
  GivenPoints given;
  require(given.read(points, 0) && given.shape.count() == 1 && depth >= 0 && depth < 32);
  const Numbers& numbers = given.numbers;
  Arrays shape(numbers.rows, numbers.width, depth);
  shape.single_precision = numbers.type == Numbers::kFloat32;
  require(numbers.type <= Numbers::kFloat32 && PyArray_Check(points.ptr()) &&
          PyArray_ISCARRAY_RO(reinterpret_cast<PyArrayObject*>(points.ptr())));
  const auto [own, count] =
      degrees.is_none() ? decltype(doubles_in(degrees))() : doubles_in(degrees);
  require(!own || (count == 2 * numbers.rows && numbers.width == 3 && !shape.single_precision));
  Segment* segment = nullptr;
  run_job(1, [&, own = own](Job& job) {
    const PointRows rows = {numbers.first, numbers.row_stride};
    segment = new Segment(build_segment(shape, rows, own, cycle_axes, job));
  });
  return segment;
}

}  // namespace

void bind_segments(nb::module_& module) {
  nb::class_<Segment>(module, "Segment")
      .def("__init__", make_segment, "body"_a, "count"_a, "dims"_a, "depth"_a, "coordinate_bytes"_a,
           "row_bytes"_a, exact("searched"), exact("own"), "m"_a, "row_limit"_a, "extreme"_a,
           nb::keep_alive<1, 2>())
      .def_static("built", build_from, "points"_a, "degrees"_a.none(), "depth"_a, "cycle_axes"_a)
      .def("without", without, "pieces"_a, nb::keep_alive<0, 1>())
      .def("live_points", live_points, "start"_a, "stop"_a, exact_or_none("kept"))
      .def("live_extent", live_extent, "searched"_a)
      .def("points_at", points_at, exact("positions"), "searched"_a, exact("out"));
  module.def("copy_of_few_points", copy_of_few_points, "data"_a.none(), "most_values"_a);
}

}  // namespace kd
