// Segments: over a file's body, or built from a few points.
#include "bind/arguments.hpp"
#include "bind/values.hpp"
#include "build/build.hpp"
#include "tree/leaf_reader.hpp"
#include "tree/row_places.hpp"

namespace kd {
namespace {

using namespace nb::literals;

// The sections that a header lists, which Python has checked.
class Listed {
 public:
  Listed(const Body& body, nb::handle sections) : body_(body), sections_(sections) {}

  bool has(const char* name) const { return PyDict_GetItemString(sections_.ptr(), name); }

  std::pair<u8*, size_t> bytes(const char* name) const {
    const nb::handle span = PyDict_GetItemString(sections_.ptr(), name);
    require(span.is_valid());
    const auto [start, size] = nb::cast<std::array<u64, 2>>(span);
    require(start <= body_.size() && size <= body_.size() && start + size + 64 <= body_.size());
    return {const_cast<u8*>(body_.data()) + start, size};
  }

  u8* sized(const char* name, size_t size) const {
    const auto [first, found] = bytes(name);
    return require(found == size), first;
  }

  Integers plain(const char* name, u64 count, size_t width) const {
    return Integers::plain(&body_, sized(name, count * width), count, width);
  }

  Integers packed(const char* name, u64 count) const {
    const auto [first, size] = bytes(name);
    return require(size >= Integers::directory_bytes(count)),
           Integers::packed(body_, first, size, count);
  }

 private:
  const Body& body_;
  const nb::handle sections_;
};

// Each of `given` is (step, origin, divisor, factor, least, base bytes).
EncodedPoints packed_points(const Body& body, const Listed& sections, const Arrays& tree,
                            nb::handle given) {
  std::vector<PackedAxis> axes;
  for (nb::handle axis : given) {
    axes.push_back({grid_from(axis, tree.coordinate_bytes()), u64(nb::cast<i64>(axis[4])),
                    nb::cast<size_t>(axis[5])});
    require(axes.back().base_bytes <= 8);
  }
  require(axes.size() == size_t(tree.dims) && tree.count >> tree.depth <= kMostPackedLeafsize);
  const auto [records, size] = sections.bytes("packed_points");
  return {body, records, size, sections.packed("leaf_starts", tree.leaves() + 1), std::move(axes)};
}

// On a sphere, `latitude_axis` is 0 or 1, and `has_released_vectors` has them computed afresh.
void make_segment(Segment* out, const Body& body, nb::dict listed, u64 count, u64 slots, int m,
                  int depth, int coordinate_bytes, int row_bytes, u64 row_limit, bool extreme,
                  int latitude_axis, bool has_released_vectors, nb::handle packed_axes) {
  const bool on_sphere = latitude_axis >= 0, is_packed = !packed_axes.is_none();
  require(count <= slots && slots <= row_limit && slots >> kPositionBits == 0);
  require(!on_sphere || (m == 2 && coordinate_bytes == 8 && latitude_axis <= 1));
  const Listed sections(body, listed);
  const auto tree_of = [&](int dims, const char* boxes, u64 box_groups, const char* points) {
    Arrays tree = shaped(count, dims, depth, coordinate_bytes, row_bytes);
    const auto sizes = section_sizes(tree);
    tree.split_axes = reinterpret_cast<u16*>(sections.sized("split_axes", sizes[0]));
    tree.split_values = sections.sized("split_values", sizes[1]);
    tree.boxes = sections.sized(boxes, sizes[2] / tree.groups() * box_groups);
    tree.least_rows = sections.sized("least_rows", sizes[3]);
    if (is_packed) return Tree(tree, sections.packed("packed_rows", slots), row_limit, body);
    tree.points = sections.sized(points, sizes[4]);
    tree.rows = sections.bytes("rows").first;
    return Tree(tree, sections.plain("rows", slots, tree.row_bytes()), row_limit, body);
  };
  const Shape shape = shaped(count, m, depth, coordinate_bytes, row_bytes);
  const u64 degree_groups = is_packed ? shape.first_group[shape.leaf_tier] : shape.groups();
  Tree searched = tree_of(on_sphere ? 3 : m, "boxes", shape.groups(), "points");
  Tree own = on_sphere ? tree_of(m, "degree_boxes", degree_groups, "degrees") : searched;
  if (is_packed) {
    own.encoded = searched.encoded =
        std::make_shared<EncodedPoints>(packed_points(body, sections, own, packed_axes));
  }
  if (on_sphere && (is_packed || has_released_vectors)) {
    const EncodedPoints degrees = is_packed ? *own.encoded : EncodedPoints(body, own.points);
    searched.encoded = std::make_shared<EncodedPoints>(degrees.as_vectors(latitude_axis));
    is_packed ? own.derive_boxes(degree_groups, 0)
              : searched.derive_boxes(shape.groups(), kReleasedVectorError);
  }
  RowIndex index;
  if (sections.has("row_order")) index.order = sections.plain("row_order", slots, own.row_bytes());
  if (is_packed && sections.has("row_blocks")) index.blocks = sections.packed("row_blocks", slots);
  if (is_packed && sections.has("sorted_rows"))
    index.sorted_rows = sections.packed("sorted_rows", slots);
  new (out) Segment{body, searched, own, extreme, count, nullptr, index};
}

// Writes the points at these positions, one a row; NaN for a position outside the tree.
void points_at(const Segment& segment, Span<const i64> positions, bool searched, Span<double> out) {
  const Tree& tree = searched ? segment.searched : segment.own;
  double* points = sized(out, positions.size() * tree.dims);
  Reading::of(
      segment.body,
      [&](Job& job) {
        job.for_each_slice(positions.size(), 1 << 12, [&](size_t first, size_t end) {
          std::fill(points + first * tree.dims, points + end * tree.dims, std::nan(""));
          const u64* own = reinterpret_cast<const u64*>(positions.data()) + first;
          read_points(tree, own, end - first, [&](size_t i, const double* point) {
            std::copy_n(point, tree.dims, points + (first + i) * tree.dims);
          });
        });
      },
      [&](FetchList& list) {
        tree.want_points(reinterpret_cast<const u64*>(positions.data()), positions.size(), list);
      });
}

// The lows and then the highs of some nodes of a tier.
nb::object boxes_of(const Segment& segment, int tier, u64 first, u64 end, bool searched) {
  const Tree& tree = searched ? segment.searched : segment.own;
  require(tier >= 0 && tier <= tree.leaf_tier && first <= end && end <= tree.nodes_in(tier));
  const NewArray<double> boxes(Dimensions(end - first).add(2).add(tree.dims));
  Reading::of(segment.body, [&](Job&) {
    for (u64 node = first; node < end; ++node) {
      tree.open_group(tier, node / kLanes);
      tree.copy_box(tier, node, boxes.data + (node - first) * 2 * tree.dims);
    }
  });
  return boxes.object;
}

nb::object rows_at(const Segment& segment, u64 begin, u64 end) {
  require(begin <= end && end <= segment.slots());
  const NewArray<i64> rows(end - begin);
  Reading::of(
      segment.body,
      [&](Job& job) {
        job.for_each_slice(end - begin, 1 << 12, [&](size_t i, size_t stop) {
          segment.own.read_rows(begin + i, stop - i, reinterpret_cast<u64*>(rows.data) + i);
        });
      },
      [&](FetchList& list) { segment.own.row_numbers.want(begin, end, Depth::kValues, list); });
  return rows.object;
}

nb::object slots_of(const Segment& segment, Span<const i64> rows, Span<const u8> order) {
  const RowIndex index = row_index_of(segment, order);
  require(index.exists());
  const NewArray<i64> slots(rows.size());
  Reading::of(
      segment.body,
      [&](Job& job) { find_slots(segment.own, index, rows.data(), rows.size(), slots.data, job); },
      [&](FetchList& list) { want_slots(segment.own, index, rows.data(), rows.size(), list); });
  return slots.object;
}

// Sets a row's bit for each slot whose own is set. Blocks without any such slot are not read.
void spread_bits(const Segment& segment, Span<const u8> by_slot, Span<u8> by_row) {
  constexpr size_t kBlock = Integers::kBlock;
  require(by_row.size() >= (segment.own.row_limit + 63) / 64 * 8);
  require(by_slot.size() >= (segment.slots() + kBlock - 1) / kBlock * kBlock / 8);
  const Tree& tree = segment.own;
  u64* const out = reinterpret_cast<u64*>(by_row.data());
  Reading::of(
      segment.body,
      [&](Job& job) {
        job.for_each_slice(segment.slots(), 1 << 16, [&](size_t first, size_t end) {
          u64 rows[kBlock];
          for (; first < end; first += kBlock) {
            const size_t size = std::min(kBlock, end - first);
            const u8* bits = by_slot.data() + first / 8;
            if (!(load_word(bits) | load_word(bits + 8))) continue;
            tree.read_rows(first, size, rows);
            for (size_t at = 0; at < size; at += 64) {
              u64 chosen = load_word(bits + at / 8) & first_bits(size - at);
              for (; chosen; chosen &= chosen - 1) {
                const u64 row = rows[at + lowest_bit(chosen)];
                out[row / 64] |= u64{1} << row % 64;
              }
            }
          }
        });
      },
      [&](FetchList& list) {
        for (u64 first = 0; first < segment.slots(); first += kBlock) {
          const u8* bits = by_slot.data() + first / 8;
          if (load_word(bits) | load_word(bits + 8))
            tree.row_numbers.want(first, first + 1, Depth::kValues, list);
        }
      });
}

nb::object live_points(const Segment& segment, u64 begin, u64 end, Span<const u8> bits) {
  require(begin <= end && end <= segment.own.count);
  require(!bits.is_valid() || bits.size() >= (segment.own.row_limit + 7) / 8);
  const NewArray<i64> rows(end - begin);
  const NewArray<double> points(Dimensions(end - begin).add(segment.own.dims));
  size_t found = 0;
  Reading::of(
      segment.body,
      [&](Job&) {
        found = read_live_points(segment, begin, end, {bits.data()}, rows.data, points.data);
      },
      [&](FetchList& list) {
        const Tree& tree = segment.own;
        if (begin < end)
          tree.want_leaves(tree.leaf_holding(begin), tree.leaf_holding(end - 1) + 1, Depth::kValues,
                           list);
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

RowIndex row_index_of(const Segment& segment, const Span<const u8>& derived_order) {
  if (!derived_order.is_valid()) return segment.row_index;
  const Integers order = integers_in(segment.body, derived_order, segment.own.row_bytes());
  return require(order.count() == segment.slots()), RowIndex{order, {}, {}};
}

void bind_segments(nb::module_& module) {
  module.attr("RELEASED_VECTOR_ERROR") = kReleasedVectorError;
  nb::class_<Segment>(module, "Segment")
      .def("__init__", make_segment, "body"_a, "sections"_a, "count"_a, "slots"_a, "m"_a, "depth"_a,
           "coordinate_bytes"_a, "row_bytes"_a, "row_limit"_a, "extreme"_a, "latitude_axis"_a,
           "has_released_vectors"_a, "packed_axes"_a.none(), nb::keep_alive<1, 2>())
      .def_ro("live_count", &Segment::live_count)
      .def("boxes", boxes_of, "tier"_a, "first"_a, "end"_a, "searched"_a)
      .def("rows", rows_at, "start"_a, "stop"_a)
      .def("slots_of", slots_of, exact("rows"), exact_or_none("order"))
      .def("spread_bits", spread_bits, exact("by_slot"), exact("by_row"))
      .def_static("built", build_from, "points"_a, "degrees"_a.none(), "depth"_a, "cycle_axes"_a)
      .def("without", without, "pieces"_a, nb::keep_alive<0, 1>())
      .def("live_points", live_points, "start"_a, "stop"_a, exact_or_none("kept"))
      .def("live_extent", live_extent, "searched"_a)
      .def("points_at", points_at, exact("positions"), "searched"_a, exact("out"));
  module.def("copy_of_few_points", copy_of_few_points, "data"_a.none(), "most_values"_a);
}

}  // namespace kd
