#include "bind/storage.hpp"
#include "search/queries.hpp"
#include "tree/coordinates.hpp"

namespace kd {
namespace {

using namespace nb::literals;

// One point of a common type that needs neither wrapping, scaling nor an error message.
class PlainPoint {
 public:
  PlainPoint(nb::handle given, int dims, int latitude_axis, const Space& trees, double p)
      : space(trees) {
    space.p = p;
    const size_t size = space.sphere_radius ? 2 : dims;
    const Borrowed source(given, PyBUF_SIMPLE);
    const auto copy = [&](const auto* values) {
      return values && std::copy_n(values, size, point_);
    };
    if (!(p >= 1) || size > kMostDims ||
        !(copy(source.items<double>("d", size)) || copy(source.items<float>("f", size))) ||
        worst_magnitude(point_, size) != kOrdinary) {
      return;
    }
    for (size_t axis = 0; space.periods && axis < size; ++axis) {
      const double period = space.periods[axis];
      if (period != kInfinity && (point_[axis] < 0 || point_[axis] >= period)) return;
    }
    if (space.sphere_radius) {
      const double latitude = point_[latitude_axis != 0], longitude = point_[latitude_axis == 0];
      if (p != 2 || std::abs(latitude) > 90 || std::abs(longitude) > 360) return;
      unit_vector(latitude, longitude, point_);
    }
    queries = {point_, 1, size_t(dims)};
  }
  PlainPoint(const PlainPoint&) = delete;

  Space space;
  Queries queries;  // none, if the point is not plain

 private:
  static constexpr size_t kMostDims = 64;
  double point_[kMostDims];
};

class Reader {
 public:
  Reader(const Body& body, u64 count, int dims, int depth, int coordinate_bytes, int row_bytes,
         Sections<const u8> sections, u64 row_limit, Span<const double> periods,
         double sphere_radius, bool extreme)
      : body_(body),
        tree_(make_arrays(count, dims, depth, coordinate_bytes, row_bytes, sections), row_limit,
              body.blocks),
        periods_(periods),
        space_{2, sized(periods, dims), sphere_radius, extreme} {
    const u8* end = body.bytes.data() + body.bytes.size();
    for (const Span<const u8>& section : sections) {
      require(!section.size() ||
              (section.data() >= body.bytes.data() &&
               section.data() + section.size() + kLanes * sizeof(double) <= end));
    }
  }

  void nearest(Span<const double> points, double p, Span<const i64> ranks, double eps,
               double upper_bound, Span<const bool> hidden, Span<double> distances, Span<i64> rows,
               Span<i64> positions, int workers) const {
    const Queries queries = queries_of(points, tree_.dims);
    require(distances.ndim() == 2 && distances.shape(1) >= 1);
    require(distances.shape(0) == (points.is_valid() ? queries.count : tree_.row_limit));
    const u64 columns = distances.shape(1);
    const NearestRequest request = {columns,
                                    sized(ranks, columns),
                                    eps,
                                    upper_bound,
                                    sized(hidden, tree_.row_limit),
                                    distances.data(),
                                    sized(rows, distances.size()),
                                    sized(positions, distances.size())};
    read_job(body_, workers, [&](Job& job) {
      find_nearest(tree_, space_for(queries, p, job), queries, request, effort_, job);
    });
  }

  // The short ways for one point. They decline, with false or None, what is not a PlainPoint.
  bool nearest_to_point(nb::handle given, int latitude_axis, double p, double upper_bound,
                        nb::handle distance_array, nb::handle row_array) const {
    const PlainPoint point(given, tree_.dims, latitude_axis, space_, p);
    if (!point.queries.count) return false;
    const Borrowed distances(distance_array, PyBUF_WRITABLE), rows(row_array, PyBUF_WRITABLE);
    const u64 k = distances.size();
    const NearestRequest request = {k,
                                    nullptr,
                                    0,
                                    upper_bound,
                                    nullptr,
                                    distances.items<double>("d", k),
                                    rows.items<i64>("lq", k),
                                    nullptr};
    require(k && request.distances && request.rows);
    read_job(body_, 1, [&](Job& job) {
      find_nearest(tree_, point.space, point.queries, request, effort_, job);
    });
    return true;
  }

  // Counts the hits; or given arrays of that length, lists them.
  std::optional<i64> around_point(nb::handle given, int latitude_axis, double p, double radius,
                                  nb::handle row_array, nb::handle distance_array,
                                  bool sorted) const {
    const PlainPoint point(given, tree_.dims, latitude_axis, space_, p);
    if (!point.queries.count) return std::nullopt;
    const Borrowed rows(row_array, PyBUF_WRITABLE), distances(distance_array, PyBUF_WRITABLE);
    i64 offsets[2] = {0, i64(rows.size())};
    const RangeRequest request = {nullptr,
                                  row_array.is_none() ? offsets + 1 : nullptr,
                                  offsets,
                                  rows.items<i64>("lq", rows.size()),
                                  distances.items<double>("d", rows.size()),
                                  sorted};
    require(request.counts || request.rows);
    read_job(body_, 1, [&](Job& job) {
      find_within_radius(tree_, point.space, point.queries, &radius, 0, request, job);
    });
    return offsets[1];
  }

  void within_radius(Span<const double> points, Span<const double> radii, double p,
                     Span<const bool> hidden, Span<i64> tally, Span<i64> rows,
                     Span<double> distances, bool sorted, int workers) const {
    const Queries queries = queries_of(points, tree_.dims);
    require(radii.size() == 1 || radii.size() == queries.count);
    const RangeRequest request = range_request(queries, hidden, tally, rows, distances, sorted);
    read_job(body_, workers, [&](Job& job) {
      find_within_radius(tree_, space_for(queries, p, job), queries, radii.data(),
                         radii.size() != 1, request, job);
    });
  }

  void within_box(Span<const double> boxes, int pieces, Span<const bool> hidden, Span<i64> tally,
                  Span<i64> rows, bool sorted, int workers) const {
    require(pieces >= 1);
    const Queries queries = queries_of(boxes, 2 * pieces * tree_.dims);
    const RangeRequest request = range_request(queries, hidden, tally, rows, {}, sorted);
    read_job(body_, workers,
             [&](Job& job) { find_within_box(tree_, queries, pieces, request, job); });
  }

  void count_pairs_with(const Reader& other, Span<const double> radii, double p,
                        Span<const double> weights, Span<const double> other_weights,
                        Span<i64> counts, Span<double> sums, int workers) const {
    require(tree_.dims == other.tree_.dims && counts.is_valid() != sums.is_valid());
    Space space = space_;
    space.p = p;
    space.extreme |= other.space_.extreme;
    const WeightedTree first = weighted(weights), second = other.weighted(other_weights);
    i64* count_bins = sized(counts, radii.size());
    double* sum_bins = sized(sums, radii.size());
    read_job(body_, other.body_, workers, [&](Job& job) {
      count_pairs(first, second, space, radii.data(), radii.size(), count_bins, sum_bins, job);
    });
  }

  void points_at(Span<const i64> positions, Span<double> out) const {
    double* points = sized(out, positions.size() * tree_.dims);
    read_job(body_, 1, [&](Job& job) {
      read_points(tree_, positions.data(), positions.size(), points, job);
    });
  }

  u64 leaves_scanned_alone() const { return effort_.leaves_scanned_alone; }
  u64 queries_in_convoys() const { return effort_.queries_in_convoys; }

 private:
  // None stands for the tree's own points.
  Queries queries_of(const Span<const double>& values, size_t stride) const {
    if (!values.is_valid()) return {nullptr, tree_.count, 0};
    const size_t count = values.size() / stride;
    require(count * stride == values.size() && count >= 1 && count <= Batch::kMaxQueries);
    return {values.data(), count, stride};
  }

  Space space_for(Queries queries, double p, Job& job) const {
    Space space = space_;
    space.p = p;
    space.extreme |=
        worst_magnitude(queries.values, queries.count * queries.stride, job) != kOrdinary;
    return space;
  }

  // Without `rows`, `tally` receives the counts; with them, it gives the offsets.
  RangeRequest range_request(Queries queries, const Span<const bool>& hidden,
                             const Span<i64>& tally, const Span<i64>& rows,
                             const Span<double>& distances, bool sorted) const {
    const bool* flags = sized(hidden, tree_.row_limit);
    if (!rows.is_valid())
      return {flags, sized(tally, queries.count), nullptr, nullptr, nullptr, false};
    const i64* offsets = sized(tally, queries.count + 1);
    require(offsets[0] >= 0 && std::is_sorted(offsets, offsets + queries.count + 1));
    require(size_t(offsets[queries.count]) <= rows.size() / (queries.values ? 1 : 2));
    return {flags, nullptr, offsets, rows.data(), sized(distances, rows.size()), sorted};
  }

  // The points' weights by position, then the nodes'.
  WeightedTree weighted(const Span<const double>& weights) const {
    const double* values = sized(weights, tree_.count + tree_.groups() * kLanes);
    return {tree_, values, values ? values + tree_.count : nullptr};
  }

  const Body& body_;
  Tree tree_;
  Span<const double> periods_;
  Space space_;
  mutable Effort effort_;
};

// With radii, fills `reached`; without, `nearest`.
void search_boxes(Span<const double> boxes, Span<const double> points, double p,
                  Span<const double> periods, double sphere_radius, Span<const double> radii,
                  Span<i64> nearest, Span<u8> reached, int workers) {
  require(points.ndim() == 2 && points.shape(1) >= 1);
  const Queries queries = {points.data(), points.shape(0), points.shape(1)};
  const BoxSet set = {boxes.data(), boxes.size() / (queries.stride * 2 * kLanes)};
  const bool extreme = worst_magnitude(boxes.data(), boxes.size()) != kOrdinary ||
                       worst_magnitude(points.data(), points.size()) != kOrdinary;
  const Space space = {p, sized(periods, queries.stride), sphere_radius, extreme};
  require(radii.is_valid() ? reached.is_valid() : nearest.is_valid());
  const double* radius_values = sized(radii, queries.count);
  i64* nearest_out = sized(nearest, queries.count);
  u8* reached_out = sized(reached, queries.count * set.groups);
  run_job(workers, [&](Job& job) {
    radius_values ? find_boxes_in_reach(set, space, queries, radius_values, reached_out, job)
                  : find_nearest_boxes(set, space, queries, nearest_out, job);
  });
}

}  // namespace

void bind_reading(nb::module_& module) {
  nb::class_<Reader>(module, "Reader")
      .def(nb::init<const Body&, u64, int, int, int, int, Sections<const u8>, u64,
                    Span<const double>, double, bool>(),
           "body"_a, "count"_a, "dims"_a, "depth"_a, "coordinate_bytes"_a, "row_bytes"_a,
           exact("sections"), "row_limit"_a, exact_or_none("periods"), "sphere_radius"_a,
           "extreme"_a, nb::keep_alive<1, 2>())
      .def("nearest", &Reader::nearest, exact_or_none("points"), "p"_a, exact_or_none("ranks"),
           "eps"_a, "upper_bound"_a, exact_or_none("hidden"), exact("distances"), exact("rows"),
           exact_or_none("positions"), "workers"_a)
      .def("nearest_to_point", &Reader::nearest_to_point)
      .def("around_point", &Reader::around_point, "point"_a, "latitude_axis"_a, "p"_a, "radius"_a,
           "rows"_a.none(), "distances"_a.none(), "sort"_a)
      .def("within_radius", &Reader::within_radius, exact_or_none("points"), exact("radii"), "p"_a,
           exact_or_none("hidden"), exact("tally"), exact_or_none("rows"),
           exact_or_none("distances"), "sort"_a, "workers"_a)
      .def("within_box", &Reader::within_box, exact("boxes"), "pieces"_a, exact_or_none("hidden"),
           exact("tally"), exact_or_none("rows"), "sort"_a, "workers"_a)
      .def("count_pairs", &Reader::count_pairs_with, "other"_a, exact("radii"), "p"_a,
           exact_or_none("weights"), exact_or_none("other_weights"), exact_or_none("counts"),
           exact_or_none("sums"), "workers"_a)
      .def("points_at", &Reader::points_at, exact("positions"), exact("out"))
      .def_prop_ro("leaves_scanned_alone", &Reader::leaves_scanned_alone)
      .def_prop_ro("queries_in_convoys", &Reader::queries_in_convoys);
  module.def("search_boxes", search_boxes, exact("boxes"), exact("points"), "p"_a,
             exact_or_none("periods"), "sphere_radius"_a, exact_or_none("radii"),
             exact_or_none("nearest"), exact_or_none("reached"), "workers"_a);
  module.attr("MAX_BATCH") = Batch::kMaxQueries;
}

}  // namespace kd
