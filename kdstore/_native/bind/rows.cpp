// A snapshot's points and values by row. Each file is opened when a row first needs it.
#include <unordered_map>

#include "base/exclusive.hpp"
#include "bind/values.hpp"
#include "tree/row_points.hpp"

namespace kd {
namespace {

using namespace nb::literals;

constexpr i64 kNoRow = -1;

struct RowRange {
  u64 first, end;
};

std::vector<RowRange> ranges_in(const Span<const i64>& ends) {
  std::vector<RowRange> ranges(ends.size() / 2);
  for (size_t i = 0; i < ranges.size(); ++i) {
    ranges[i] = {u64(ends.data()[2 * i]), u64(ends.data()[2 * i + 1])};
  }
  return ranges;
}

class Rows {
 public:
  // `opener` has the methods shard(number), slots(part) and column(part, number).
  Rows(u64 n, int m, Span<const i64> shards, Span<const i64> parts, nb::tuple dtypes,
       Span<const u8> kept, bool is_in_files, nb::object opener)
      : n_(n),
        m_(m),
        shards_(ranges_in(shards)),
        parts_(ranges_in(parts)),
        dtypes_(std::move(dtypes)),
        kept_bits_(kept),
        kept_{sized(kept, (n + 7) / 8)},
        is_in_files_(is_in_files),
        opener_(std::move(opener)) {}

  // One column's value at one row, or its parts at plain rows; NotImplemented for any other key.
  nb::object values(size_t column, nb::handle key) {
    const bool is_one = PyLong_CheckExact(key.ptr()) || PyArray_IsScalar(key.ptr(), Int64);
    std::vector<i64> rows;
    if (!(is_one ? read_row(key, rows) : read_rows(key, rows))) return nb::not_implemented();
    nb::object result;
    read_columns(rows, column, column + 1,
                 [&](ColumnResult& found) { result = is_one ? found.first() : found.parts(); });
    return result;
  }

  nb::object columns(nb::handle key) {
    std::vector<i64> rows;
    if (!read_rows(key, rows)) return nb::not_implemented();
    nb::list result;
    read_columns(rows, 0, dtypes_.size(),
                 [&](ColumnResult& found) { result.append(found.parts()); });
    return result;
  }

  nb::object points(nb::handle key) {
    std::vector<i64> rows;
    if (!read_rows(key, rows)) return nb::not_implemented();
    const NewArray<double> out(Dimensions(rows.size()).add(m_));
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      RowPoints points(rows.data(), rows.size(), m_, out.data);
      for (size_t number = 0; number < shards_.size(); ++number) {
        const auto [first, end] = shards_[number];
        if (!points.seeks_any_of(first, end)) continue;
        const Shard& shard = once(open_shards_, number, [&] { return open_shard(number); });
        const u64 first_row = first;
        reading.is_brief = rows.size() <= kBriefRows && shard.order.count;
        expect_reads(reading, shard.segment->body, shard.order.count ? rows.size() : 1u << 31);
        reading.run(1, [&](Job& job) {
          points.find_in(*shard.segment, shard.order.count ? &shard.order : nullptr, first_row,
                         job);
        });
      }
    });
    return out.object;
  }

 private:
  struct Shard {
    nb::object owner;
    const Segment* segment;
    Integers order;
  };

  bool add(i64 row, std::vector<i64>& rows) const {
    rows.push_back(u64(row) >= n_ || (kept_.bits && !kept_.has(row)) ? kNoRow : row);
    return u64(row) <= n_;
  }

  bool read_row(nb::handle key, std::vector<i64>& rows) const {
    const Py_ssize_t row = PyNumber_AsSsize_t(key.ptr(), nullptr);  // clipped
    return add(row, rows);
  }

  bool read_rows(nb::handle key, std::vector<i64>& rows) const {
    auto* array = reinterpret_cast<PyArrayObject*>(key.ptr());
    if (!PyArray_CheckExact(key.ptr()) || PyArray_NDIM(array) != 1 ||
        PyArray_TYPE(array) != NPY_INT64 || !PyArray_ISCARRAY_RO(array)) {
      return false;
    }
    const i64* given = static_cast<const i64*>(PyArray_DATA(array));
    rows.reserve(PyArray_DIM(array, 0));
    return std::all_of(given, given + PyArray_DIM(array, 0), [&](i64 x) { return add(x, rows); });
  }

  // Calls found(values) for each column, once they are known to be right.
  void read_columns(const std::vector<i64>& rows, size_t first_column, size_t end_column,
                    Callback<void(ColumnResult&)> found) {
    require(end_column <= dtypes_.size());
    std::vector<size_t> places, starts;
    std::vector<ColumnResult> columns;
    std::vector<i64> slots;
    const auto read_run = [&](const i64* run, size_t count, Reading& reading) {
      group_by_part(run, count, places, starts);
      for (size_t part = 0; part < parts_.size(); ++part) {
        const size_t* own = places.empty() ? nullptr : places.data() + starts[part];
        slots.resize(own ? starts[part + 1] - starts[part] : count);
        if (slots.empty()) continue;
        for (size_t i = 0; i < slots.size(); ++i) {
          slots[i] = std::max<i64>(run[own ? own[i] : i] - parts_[part].first, kNoRow);
        }
        find_slots(part, slots, slots.size() * (rows.size() / count), reading);
        for (size_t column = first_column; column < end_column; ++column) {
          columns[column - first_column].read(open_column(part, column), slots.data(), own,
                                              slots.size(), reading);
        }
      }
    };
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      reading.is_brief = rows.size() <= kBriefRows;
      columns.clear();
      columns.reserve(end_column - first_column);
      for (size_t column = first_column; column < end_column; ++column) {
        columns.emplace_back(PyTuple_GET_ITEM(dtypes_.ptr(), column), rows.size());
      }
      for (size_t at = 0; at < rows.size() && !columns.empty(); at += ColumnResult::kRunRows) {
        if (at && PyErr_CheckSignals()) throw nb::python_error();
        read_run(&rows[at], std::min(ColumnResult::kRunRows, rows.size() - at), reading);
        for (ColumnResult& values : columns) values.end_run();
      }
    });
    for (ColumnResult& values : columns) found(values);
  }

  // A counting sort of the rows' places. It leaves both empty if there is one part.
  void group_by_part(const i64* rows, size_t count, std::vector<size_t>& places,
                     std::vector<size_t>& starts) const {
    if (parts_.size() <= 1) return;
    const auto part_of = [&](i64 row) -> size_t {
      const auto after = [](i64 x, const RowRange& part) { return x < i64(part.first); };
      return std::upper_bound(parts_.begin() + 1, parts_.end(), row, after) - parts_.begin() - 1;
    };
    starts.assign(parts_.size() + 2, 0), places.resize(count);
    for (size_t i = 0; i < count; ++i) ++starts[part_of(rows[i]) + 2];
    for (size_t i = 2; i < starts.size(); ++i) starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; ++i) places[starts[part_of(rows[i]) + 1]++] = i;
  }

  // About `expected` rows will be read from this part in all.
  void find_slots(size_t part, std::vector<i64>& rows, size_t expected, Reading& reading) {
    const Slots& slots = opened<Slots>(slots_, part, [&] { return opener_.attr("slots")(part); });
    expect_reads(reading, slots.body, expected);
    for (const Integers& stretch : slots.lost) {
      if (stretch.blocks) reading.footprint.add(static_cast<const Body&>(*stretch.blocks));
    }
    reading.run(1, [&](Job& job) { slots.find(rows.data(), rows.size(), job); });
  }

  const Column& open_column(size_t part, size_t column) {
    const auto open = [&] { return opener_.attr("column")(part, column); };
    return opened<Column>(columns_, part * dtypes_.size() + column, open);
  }

  // Another thread may get in while one is opened, and the first to finish is kept.
  template <class T, class Open>
  static const T& once(std::unordered_map<size_t, T>& known, size_t key, Open open) {
    {
      const Exclusive exclusive;
      if (const auto found = known.find(key); found != known.end()) return found->second;
    }
    T made = open();
    const Exclusive exclusive;
    return known.try_emplace(key, std::move(made)).first->second;
  }

  template <class T, class Open>
  static const T& opened(std::unordered_map<size_t, nb::object>& known, size_t key, Open open) {
    return *nb::inst_ptr<T>(once(known, key, [&] {
      nb::object made = open();
      require(nb::isinstance<T>(made));
      return made;
    }));
  }

  Shard open_shard(size_t number) const {
    const nb::object both = opener_.attr("shard")(number);
    const Segment& segment = nb::cast<const Segment&>(both[0]);
    const auto bytes =
        both[1].is_none() ? Span<const u8>() : nb::cast<Span<const u8>>(both[1], false);
    const Integers order = integers_in(segment.body, bytes, segment.own.row_bytes());
    require(segment.own.dims == m_ && (!order.count || order.count == segment.own.count));
    return {both, &segment, order};
  }

  const u64 n_;
  const int m_;
  const std::vector<RowRange> shards_, parts_;
  const nb::tuple dtypes_;
  const Span<const u8> kept_bits_;
  const KeptRows kept_;
  const bool is_in_files_;
  const nb::object opener_;
  std::unordered_map<size_t, Shard> open_shards_;
  std::unordered_map<size_t, nb::object> slots_, columns_;
};

}  // namespace

void bind_rows(nb::module_& module) {
  nb::class_<Rows>(module, "Rows")
      .def(nb::init<u64, int, Span<const i64>, Span<const i64>, nb::tuple, Span<const u8>, bool,
                    nb::object>(),
           "n"_a, "m"_a, exact("shards"), exact("parts"), "dtypes"_a, exact_or_none("kept"),
           "is_in_files"_a, "opener"_a)
      .def("values", &Rows::values, "column"_a, "key"_a.none())
      .def("columns", &Rows::columns, "key"_a.none())
      .def("points", &Rows::points, "key"_a.none());
}

}  // namespace kd
