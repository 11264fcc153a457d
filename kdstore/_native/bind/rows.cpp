// A snapshot's points and values, by row and by place. Each file is opened when it is first needed.
#include <unordered_map>

#include "base/exclusive.hpp"
#include "bind/values.hpp"
#include "tree/leaf_reader.hpp"
#include "tree/places.hpp"
#include "tree/row_places.hpp"

namespace kd {
namespace {

using namespace nb::literals;

constexpr i64 kNoRow = -1;

struct RowRange {
  u64 first, end;
};

const u64* places_in(const Span<const i64>& places) {
  return reinterpret_cast<const u64*>(places.data());
}

class Rows {
 public:
  // `opener` has the methods shard(number), order(number) and column(holder, number). The holders
  // of the columns are the shards themselves, except in a released index.
  Rows(u64 n, int m, Span<const i64> shards, size_t holders, nb::tuple forms, Span<const u8> kept,
       bool is_in_files, nb::object opener)
      : n_(n),
        m_(m),
        shards_(shards.size() / 2),
        holders_(holders),
        forms_(std::move(forms)),
        kept_bits_(kept),
        kept_{sized(kept, (n + 7) / 8)},
        is_in_files_(is_in_files),
        opener_(std::move(opener)) {
    for (size_t i = 0; i < shards_.size(); ++i) {
      shards_[i] = {u64(shards.data()[2 * i]), u64(shards.data()[2 * i + 1])};
    }
  }

  // One column's value at one row, or its parts at a few plain rows; else NotImplemented.
  nb::object values(size_t column, nb::handle key, size_t most_rows) {
    const bool is_one = PyLong_CheckExact(key.ptr()) || PyArray_IsScalar(key.ptr(), Int64);
    std::vector<i64> rows;
    if (!(is_one ? read_row(key, rows) : read_rows(key, most_rows, rows)))
      return nb::not_implemented();
    std::vector<u64> places(rows.size());
    std::vector<ColumnResult> found;
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      locate(rows, places.data(), reading);
      prefetch(places.data(), places.size(), false, {column}, reading);
      read_columns(places.data(), places.size(), {column}, found, 1, reading);
    });
    return is_one ? found[0].first() : found[0].parts();
  }

  // The places of at most so many plain rows; NotImplemented for any other key.
  nb::object places(nb::handle key, size_t most_rows, bool is_cold) {
    std::vector<i64> rows;
    if (!read_rows(key, most_rows, rows)) return nb::not_implemented();
    const NewArray<i64> places(rows.size());
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      locate(rows, reinterpret_cast<u64*>(places.data), reading, is_cold);
    });
    return places.object;
  }

  // The rows and places of some values of the key, which is a column. An absent one has row `n`.
  nb::tuple find(size_t key, nb::handle data, nb::handle missing, nb::handle offsets) {
    const KeyValues keys = key_values_in(data, offsets);
    const u8* gaps = flags_in(missing, keys.count);
    const NewArray<i64> rows(keys.count), places(keys.count);
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      std::fill_n(rows.data, keys.count, n_), std::fill_n(places.data, keys.count, kNoPlace);
      KeySearch search(keys, gaps, reinterpret_cast<u64*>(places.data), rows.data);
      reading.prefetch([&](FetchList& list) {
        for (u32 i = 0; i < shards_.size(); ++i) search.want(shard(i), column(i, key), list);
      });
      for (u32 number = 0; number < shards_.size() && search.left(); ++number) {
        const Segment& segment = shard(number);
        const Column& own = column(number, key);
        require(own.has_text() == !keys.numbers && own.length == 1);
        reading.is_brief = search.left() <= kBriefRows;
        expect_reads(reading, segment.body, search.left());
        reading.run(1, [&](Job& job) { search.find_in(segment, number, own, job); });
      }
    });
    return nb::make_tuple(rows.object, places.object);
  }

  // The parts of any coordinates, which are missing where there is no point, and then of columns.
  nb::list parts_at(Span<const i64> places, bool coordinates, nb::tuple wanted, int workers) {
    const size_t count = places.size();
    std::vector<size_t> numbers;
    for (nb::handle number : wanted) numbers.push_back(nb::cast<size_t>(number));
    std::vector<NewArray<double>> axes;
    for (int axis = 0; coordinates && axis < m_; ++axis) axes.emplace_back(count);
    std::vector<u8> lacking(coordinates ? count : 0);
    std::vector<ColumnResult> found;
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      prefetch(places_in(places), count, coordinates, numbers, reading);
      if (coordinates) read_axes(places_in(places), count, axes, lacking.data(), workers, reading);
      read_columns(places_in(places), count, numbers, found, workers, reading);
    });
    nb::list result;
    const nb::object flags = flags_if_any(lacking);
    for (const NewArray<double>& axis : axes)
      result.append(nb::make_tuple(axis.object, flags, nb::none()));
    for (ColumnResult& values : found) result.append(values.parts(workers));
    return result;
  }

 private:
  struct Order {
    nb::object owner;
    RowIndex index;
  };

  static constexpr size_t kRun = ColumnResult::kRunRows;

  bool add(i64 row, std::vector<i64>& rows) const {
    rows.push_back(u64(row) >= n_ || (kept_.bits && !kept_.has(row)) ? kNoRow : row);
    return u64(row) <= n_;
  }

  bool read_row(nb::handle key, std::vector<i64>& rows) const {
    const Py_ssize_t row = PyNumber_AsSsize_t(key.ptr(), nullptr);  // clipped
    return add(row, rows);
  }

  bool read_rows(nb::handle key, size_t most, std::vector<i64>& rows) const {
    auto* array = reinterpret_cast<PyArrayObject*>(key.ptr());
    if (!PyArray_CheckExact(key.ptr()) || PyArray_NDIM(array) != 1 ||
        PyArray_TYPE(array) != NPY_INT64 || !PyArray_ISCARRAY_RO(array) ||
        size_t(PyArray_DIM(array, 0)) > most) {
      return false;
    }
    const i64* given = static_cast<const i64*>(PyArray_DATA(array));
    rows.reserve(PyArray_DIM(array, 0));
    return std::all_of(given, given + PyArray_DIM(array, 0), [&](i64 x) { return add(x, rows); });
  }

  void locate(const std::vector<i64>& rows, u64* out, Reading& reading, bool is_cold = false) {
    RowPlaces places(rows.data(), rows.size(), out, is_cold);
    reading.prefetch([&](FetchList& list) {
      std::vector<i64> own;
      for (u32 number = 0; number < shards_.size(); ++number) {
        const auto [first, end] = shards_[number];
        own.clear();
        for (const u64 row : rows) {
          if (first <= row && row < end) own.push_back(row);
        }
        if (own.empty()) continue;
        want_slots(shard(number).own, shard(number).row_index, own.data(), own.size(), list);
      }
    });
    for (u32 number = 0; number < shards_.size(); ++number) {
      const RowRange range = shards_[number];
      if (!places.seeks_any_of(range.first, range.end)) continue;
      const Segment& segment = shard(number);
      const bool needs_order = !segment.row_index.exists() && !places.are_many_for(segment);
      const RowIndex& index = needs_order ? derived_index(number) : segment.row_index;
      const bool scans = places.would_scan(segment, index);
      reading.is_brief = rows.size() <= kBriefRows && !scans;
      expect_reads(reading, segment.body, scans ? 1u << 31 : rows.size());
      reading.run(1, [&](Job& job) { places.find_in(segment, number, index, range.first, job); });
    }
    places.finish();
  }

  void prefetch(const u64* places, size_t count, bool coordinates,
                const std::vector<size_t>& numbers, const Reading& reading) {
    reading.prefetch([&](FetchList& list) {
      const BySegment all(places, count, coordinates ? shards_.size() : holders_);
      all.for_each([&](const SegmentSlots& own) {
        if (coordinates) shard(own.segment).own.want_points(own.slots, own.count, list);
        for (const size_t number : numbers) {
          column(own.segment, number).want_each(own.slots, own.count, list);
        }
      });
    });
  }

  // `lacking` gets a flag for each place that has no point.
  void read_axes(const u64* places, size_t count, const std::vector<NewArray<double>>& axes,
                 u8* lacking, int workers, Reading& reading) {
    const std::vector<size_t> counts = counts_by_segment(places, count, shards_.size());
    std::vector<const Tree*> trees(counts.size());
    for (u32 number = 0; number < counts.size(); ++number) {
      if (!counts[number]) continue;
      expect_reads(reading, shard(number).body, counts[number]);
      trees[number] = &shard(number).own;
    }
    const auto read_run = [&](size_t first, size_t end) {
      for (const NewArray<double>& axis : axes) std::fill(axis.data + first, axis.data + end, NAN);
      BySegment(places + first, end - first, counts.size()).for_each([&](const SegmentSlots& own) {
        read_points(*trees[own.segment], own.slots, own.count, [&](size_t i, const double* point) {
          const size_t line = first + (own.origins ? own.origins[i] : i);
          for (int axis = 0; axis < m_; ++axis) axes[axis].data[line] = point[axis];
        });
      });
      for (size_t i = first; i < end; ++i) lacking[i] = std::isnan(axes[0].data[i]);
    };
    reading.is_brief = count <= kBriefRows;
    reading.run(workers, [&](Job& job) { job.for_each_slice(count, kRun, read_run); });
  }

  void read_columns(const u64* places, size_t count, const std::vector<size_t>& numbers,
                    std::vector<ColumnResult>& found, int workers, Reading& reading) {
    if (numbers.empty()) return;
    found.clear(), found.reserve(numbers.size());
    for (const size_t number : numbers) {
      require(number < forms_.size());
      found.emplace_back(PyTuple_GET_ITEM(forms_.ptr(), number), count);
    }
    std::vector<const Column*> columns;
    const std::vector<size_t> counts = counts_by_segment(places, count, holders_);
    std::vector<size_t> first_column(holders_);
    for (u32 holder = 0; holder < holders_; ++holder) {
      if (!counts[holder]) continue;
      first_column[holder] = columns.size();
      for (size_t i = 0; i < numbers.size(); ++i) {
        found[i].expect(*columns.emplace_back(&column(holder, numbers[i])));
      }
      expect_reads(reading, columns.back()->body, counts[holder]);
    }
    const auto read_run = [&](size_t first, size_t end, Job& job) {
      const BySegment run(places + first, end - first, holders_);
      for (size_t i = 0; i < numbers.size(); ++i) {
        found[i].read_run(first, [&](Gathered out) {
          run.for_each([&](const SegmentSlots& own) {
            const Column& stored = *columns[first_column[own.segment] + i];
            stored.gather(own.slots, own.origins, own.count, out, job);
          });
        });
      }
    };
    reading.is_brief = count <= kBriefRows;
    reading.run(workers, [&](Job& job) {
      job.for_each_slice(count, kRun, [&](size_t first, size_t end) { read_run(first, end, job); });
    });
  }

  const Segment& shard(u32 number) {
    const Segment& segment =
        opened<Segment>(open_shards_, number, [&] { return opener_.attr("shard")(number); });
    return require(segment.own.dims == m_), segment;
  }

  const RowIndex& derived_index(u32 number) {
    const auto derive = [&]() -> Order {
      const nb::object order = opener_.attr("order")(number);
      const auto bytes =
          order.is_none() ? Span<const u8>() : nb::cast<Span<const u8>>(order, false);
      return {order, row_index_of(shard(number), bytes)};
    };
    return once(orders_, number, derive).index;
  }

  const Column& column(u32 holder, size_t number) {
    const auto open = [&] { return opener_.attr("column")(holder, number); };
    return opened<Column>(columns_, holder * forms_.size() + number, open);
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

  const u64 n_;
  const int m_;
  std::vector<RowRange> shards_;
  const size_t holders_;
  const nb::tuple forms_;
  const Span<const u8> kept_bits_;
  const KeptRows kept_;
  const bool is_in_files_;
  const nb::object opener_;
  std::unordered_map<size_t, Order> orders_;
  std::unordered_map<size_t, nb::object> open_shards_, columns_;
};

// The distinct ones among some places, rising; and where each of the places is among those.
nb::tuple distinct_places(Span<const i64> given, Span<const i64> slot_counts, int workers) {
  const NewArray<i64> ranks(given.size());
  PlaceSet set(slot_counts.data(), slot_counts.size());
  run_job(workers, [&](Job& job) { set.rank(places_in(given), given.size(), ranks.data, job); });
  const NewArray<i64> distinct(set.size());
  run_job(workers, [&](Job& job) { set.list(distinct.data, job); });
  return nb::make_tuple(distinct.object, ranks.object);
}

}  // namespace

void bind_rows(nb::module_& module) {
  nb::class_<Rows>(module, "Rows")
      .def(nb::init<u64, int, Span<const i64>, size_t, nb::tuple, Span<const u8>, bool,
                    nb::object>(),
           "n"_a, "m"_a, exact("shards"), "holders"_a, "forms"_a, exact_or_none("kept"),
           "is_in_files"_a, "opener"_a)
      .def("values", &Rows::values, "column"_a, "key"_a.none(), "most_rows"_a)
      .def("places", &Rows::places, "key"_a.none(), "most_rows"_a, "is_cold"_a)
      .def("find", &Rows::find, "key"_a, "data"_a, "missing"_a.none(), "offsets"_a.none())
      .def("parts_at", &Rows::parts_at, exact("places"), "coordinates"_a, "numbers"_a, "workers"_a);
  module.def("distinct_places", distinct_places, exact("places"), exact("slot_counts"),
             "workers"_a);
  module.attr("POSITION_BITS") = kPositionBits;
}

}  // namespace kd
