// A snapshot's points and values, by row and by place. Each file is opened when it is first needed.
#include <unordered_map>

#include "base/exclusive.hpp"
#include "bind/values.hpp"
#include "tree/leaf_reader.hpp"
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

// Splits some places by their segments, and passes over those that lie in none.
class BySegment {
 public:
  // Calls visit(segment, its slots, where they are among the places or null if they are all,
  // count).
  void for_each(const u64* places, size_t count, size_t segments,
                Callback<void(u32, const u64*, const size_t*, size_t)> visit) {
    if (segments == 1) return visit(0, places, nullptr, count);
    const auto bucket_of = [&](u64 place) { return std::min<size_t>(segment_of(place), segments); };
    own_.assign(places, places + count);
    starts_.assign(segments + 3, 0), slots_.resize(count), origins_.resize(count);
    for (const u64 place : own_) ++starts_[bucket_of(place) + 2];
    for (size_t i = 2; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
    for (size_t i = 0; i < count; ++i) {
      const size_t at = starts_[bucket_of(own_[i]) + 1]++;
      slots_[at] = position_of(own_[i]), origins_[at] = i;
    }
    for (u32 segment = 0; segment < segments; ++segment) {
      const size_t first = starts_[segment], size = starts_[segment + 1] - first;
      if (size) visit(segment, &slots_[first], &origins_[first], size);
    }
  }

 private:
  std::vector<u64> own_, slots_;
  std::vector<size_t> starts_, origins_;
};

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
      read_columns(places.data(), places.size(), {column}, found, reading);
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
  nb::list parts_at(Span<const i64> places, bool coordinates, nb::tuple wanted) {
    const size_t count = places.size();
    std::vector<size_t> numbers;
    for (nb::handle number : wanted) numbers.push_back(nb::cast<size_t>(number));
    std::vector<NewArray<double>> axes;
    for (int axis = 0; coordinates && axis < m_; ++axis) axes.emplace_back(count);
    std::vector<ColumnResult> found;
    Reading::steadily(is_in_files_, [&](Reading& reading) {
      prefetch(places_in(places), count, coordinates, numbers, reading);
      if (coordinates) read_axes(places_in(places), count, axes, reading);
      read_columns(places_in(places), count, numbers, found, reading);
    });
    nb::list result;
    std::vector<u8> lacking(coordinates ? count : 0);
    for (size_t i = 0; i < lacking.size(); ++i) lacking[i] = std::isnan(axes[0].data[i]);
    const nb::object flags = flags_if_any(lacking);
    for (const NewArray<double>& axis : axes)
      result.append(nb::make_tuple(axis.object, flags, nb::none()));
    for (ColumnResult& values : found) result.append(values.parts());
    return result;
  }

 private:
  struct Order {
    nb::object owner;
    RowIndex index;
  };

  static constexpr size_t kRun = ColumnResult::kRunRows;
  static size_t size_of_run(size_t first, size_t count) { return std::min(kRun, count - first); }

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
      const auto want = [&](u32 number, const u64* slots, const size_t*, size_t size) {
        if (coordinates) shard(number).own.want_points(slots, size, list);
        for (const size_t own : numbers) column(number, own).want_each(slots, size, list);
      };
      BySegment().for_each(places, count, coordinates ? shards_.size() : holders_, want);
    });
  }

  // Calls visit(start of the run, and what BySegment gives) for each run, and then end_run().
  static void for_each_run(const u64* places, size_t count, size_t segments,
                           Callback<void()> end_run,
                           Callback<void(size_t, u32, const u64*, const size_t*, size_t)> visit) {
    BySegment by_segment;
    for (size_t first = 0; first < count; first += kRun) {
      if (first && PyErr_CheckSignals()) throw nb::python_error();
      by_segment.for_each(places + first, size_of_run(first, count), segments,
                          [&](u32 number, const u64* slots, const size_t* origins, size_t size) {
                            visit(first, number, slots, origins, size);
                          });
      end_run();
    }
  }

  void read_axes(const u64* places, size_t count, const std::vector<NewArray<double>>& axes,
                 Reading& reading) {
    for (const NewArray<double>& axis : axes) std::fill_n(axis.data, count, std::nan(""));
    reading.is_brief = count <= kBriefRows;
    const auto read = [&](size_t first, u32 number, const u64* slots, const size_t* origins,
                          size_t size) {
      const Segment& segment = shard(number);
      if (!first || shards_.size() > 1)
        expect_reads(reading, segment.body, size * (count / size_of_run(first, count)));
      reading.run(1, [&](Job&) {
        read_points(segment.own, slots, size, [&](size_t i, const double* point) {
          for (int axis = 0; axis < m_; ++axis)
            axes[axis].data[first + (origins ? origins[i] : i)] = point[axis];
        });
      });
    };
    for_each_run(places, count, shards_.size(), [] {}, read);
  }

  void read_columns(const u64* places, size_t count, const std::vector<size_t>& numbers,
                    std::vector<ColumnResult>& found, Reading& reading) {
    if (numbers.empty()) return;
    reading.is_brief = count <= kBriefRows;
    found.clear(), found.reserve(numbers.size());
    for (const size_t number : numbers) {
      require(number < forms_.size());
      found.emplace_back(PyTuple_GET_ITEM(forms_.ptr(), number), count);
    }
    const auto end_run = [&] {
      for (ColumnResult& values : found) values.end_run();
    };
    for_each_run(
        places, count, holders_, end_run,
        [&](size_t first, u32 holder, const u64* slots, const size_t* origins, size_t size) {
          for (size_t i = 0; i < numbers.size(); ++i) {
            const Column& own = column(holder, numbers[i]);
            if (!i && (!first || holders_ > 1))
              expect_reads(reading, own.body, size * (count / size_of_run(first, count)));
            found[i].read(own, slots, origins, size, reading);
          }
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
nb::tuple distinct_places(Span<const i64> given, Span<const i64> slot_counts) {
  std::vector<u64> starts = {0};
  for (size_t i = 0; i < slot_counts.size(); ++i)
    starts.push_back(starts.back() + slot_counts.data()[i]);
  const size_t count = given.size(), segments = slot_counts.size(), total = starts.back();
  const NewArray<i64> ranks(count);
  std::vector<u64> bits(total / 64 + 1), before(bits.size() + 1);
  run_job(1, [&](Job&) {
    for (size_t i = 0; i < count; ++i) {
      const u64 place = places_in(given)[i], segment = std::min<u64>(segment_of(place), segments);
      const u64 number = ranks.data[i] = std::min<u64>(starts[segment] + position_of(place), total);
      bits[number / 64] |= u64{1} << number % 64;
    }
    for (size_t word = 0; word < bits.size(); ++word)
      before[word + 1] = before[word] + count_bits(bits[word]);
    for (size_t i = 0; i < count; ++i) {
      const u64 number = ranks.data[i];
      ranks.data[i] =
          before[number / 64] + count_bits(bits[number / 64] << 1 << (63 - number % 64));
    }
  });
  const NewArray<i64> distinct(before.back());
  for (size_t word = 0, segment = 0, at = 0; word < bits.size(); ++word) {
    for (u64 rest = bits[word]; rest; rest &= rest - 1) {
      const u64 number = 64 * word + lowest_bit(rest);
      while (segment < segments && number >= starts[segment + 1]) ++segment;
      distinct.data[at++] =
          segment < segments ? first_place_in(segment) + number - starts[segment] : kNoPlace;
    }
  }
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
      .def("parts_at", &Rows::parts_at, exact("places"), "coordinates"_a, "numbers"_a);
  module.def("distinct_places", distinct_places, exact("places"), exact("slot_counts"));
  module.attr("POSITION_BITS") = kPositionBits;
}

}  // namespace kd
