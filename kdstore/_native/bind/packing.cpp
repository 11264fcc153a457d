// Packers, whose bytes Python takes as they are made; and the loops that bring values into order.
#include "base/number_table.hpp"
#include "bind/values.hpp"
#include "build/column_packer.hpp"
#include "build/key_packer.hpp"
#include "build/leaf_packer.hpp"

namespace kd {
namespace {

using namespace nb::literals;

// Smaller work keeps the interpreter's lock.
void run_sized(size_t size, Callback<void()> work) {
  constexpr size_t kBriefItems = 1 << 14;
  size <= kBriefItems ? work() : run_job(1, [&](Job&) { work(); });
}

nb::bytes taken(std::string& bytes) {
  const nb::bytes copy(bytes.data(), bytes.size());
  bytes.clear();
  return copy;
}

// (name, directory, data) for each array that has grown.
nb::list drain(Packer& packer) {
  nb::list grown;
  for (const auto& [name, array] : packer.arrays) {
    if (array->data.empty()) continue;
    grown.append(nb::make_tuple(name, taken(array->directory), taken(array->data)));
  }
  return grown;
}

// For each array, (its value if all are one or else None, its width).
nb::dict forms(const Packer& packer) {
  nb::dict found;
  for (const auto& [name, array] : packer.arrays) {
    require(array->is_complete());
    const nb::object value =
        array->is_constant() ? nb::cast(i64(array->first_value())) : nb::none();
    found[name] = nb::make_tuple(value, array->width);
  }
  return found;
}

struct IntegerPacker : Packer {
  IntegerPacker(std::string given, u64 count, size_t width, bool rise)
      : name(std::move(given)),
        array(count, width, rise ? IntegerWriter::kRising : IntegerWriter::kAnyOrder) {
    arrays = {{name.c_str(), &array}};
  }

  void add(Span<const i64> values) {
    const u64* first = reinterpret_cast<const u64*>(values.data());
    run_sized(values.size(), [&] { array.add(first, values.size()); });
  }

  const std::string name;
  IntegerWriter array;
};

nb::tuple as_tuple(const Grid& grid) {
  return nb::make_tuple(grid.step, grid.origin, grid.divisor, grid.factor);
}

// A grid for each column of a sample of points. `known` has one for each that may have made it.
nb::list grids_of(nb::ndarray<nb::ro, nb::ndim<2>, nb::c_contig> sample, nb::list known) {
  const size_t dims = sample.shape(1), width = sample.itemsize();
  require((width == 4 || width == 8) && (!known.size() || known.size() == dims));
  std::vector<u64> bits(sample.shape(0));
  nb::list grids;
  for (size_t axis = 0; axis < dims; ++axis) {
    for (size_t i = 0; i < bits.size(); ++i) {
      widen<true>(static_cast<const u8*>(sample.data()) + (i * dims + axis) * width, width, 1,
                  &bits[i]);
    }
    grids.append(as_tuple(
        real_grid_of(bits, width == 4, known.size() ? grid_from(known[axis], width) : Grid{})));
  }
  return grids;
}

void make_leaf_packer(LeafPacker* packer, const Segment& segment, nb::list given) {
  const Tree& tree = segment.own;
  require(given.size() == size_t(tree.dims) && tree.count &&
          (tree.count - 1) >> tree.depth < kMostPackedLeafsize);
  std::vector<Grid> grids;
  for (nb::handle grid : given) grids.push_back(grid_from(grid, tree.coordinate_bytes()));
  new (packer) LeafPacker(tree, grids);
}

nb::list bases_of(const LeafPacker& packer) {
  nb::list bases;
  for (const PackedAxis& axis : packer.axes())
    bases.append(nb::make_tuple(i64(axis.least), axis.base_bytes));
  return bases;
}

void add_leaves(LeafPacker& packer, u64 end, int workers) {
  require(packer.has_leaves_up_to(end));
  run_job(workers, [&](Job& job) { packer.add(end, job); });
}

// `length` is 0 unless it holds vectors.
void make_column_packer(ColumnPacker* packer, std::string kind, size_t width, size_t length,
                        u64 slots, u64 count, int depth, bool compress, const TextCodes* labels) {
  const ValueKind own = kind_from(kind);
  require(count <= slots && depth >= 0 && depth <= kMaxDepth);
  require(own >= ValueKind::kText ? !length && !width == !labels : width && !labels);
  require(width <= 8 && !(width & (width - 1)));
  const ColumnForm form = {own, width, std::max<size_t>(1, length), length > 0, slots, compress};
  new (packer) ColumnPacker(form, Shape(count, 1, depth), labels);
}

template <void (ColumnPacker::*Take)(const u8*, const u8*, size_t)>
void give_numbers(ColumnPacker& packer, Span<const u8> bytes, nb::handle missing) {
  const size_t slot_bytes = packer.form.width * packer.form.length;
  require(slot_bytes && bytes.size() % slot_bytes == 0);
  const size_t count = bytes.size() / slot_bytes;
  const u8* flags = flags_in(missing, count);
  run_sized(bytes.size() / packer.form.width, [&] { (packer.*Take)(bytes.data(), flags, count); });
}

void give_texts(ColumnPacker& packer, nb::handle bytes, nb::handle missing, nb::handle offsets) {
  require(!packer.form.width);
  const Texts texts = texts_in(bytes, offsets);
  const u8* flags = flags_in(missing, texts.count);
  run_sized(texts.count, [&] { packer.add_texts(texts, flags); });
}

// Of sort keys, or with `offsets` of texts.
nb::object key_hashes(nb::handle data, nb::handle offsets) {
  const KeyValues keys = key_values_in(data, offsets);
  const NewArray<i64> hashes(keys.count);
  run_sized(keys.count, [&] {
    for (size_t i = 0; i < keys.count; ++i) hashes.data[i] = keys.hash(i);
  });
  return hashes.object;
}

// The buckets and entries of consecutive slots, which are to be sorted by the former and added.
nb::tuple key_entries(const KeyPacker& packer, Span<const i64> hashes, u64 first_slot) {
  const NewArray<i64> buckets(hashes.size()), entries(hashes.size());
  for (size_t i = 0; i < hashes.size(); ++i) {
    buckets.data[i] = packer.buckets.bucket_of(hashes.data()[i]);
    entries.data[i] = KeyPacker::entry_of(first_slot + i, hashes.data()[i]);
  }
  return nb::make_tuple(buckets.object, entries.object);
}

void add_key_entries(KeyPacker& packer, Span<const i64> buckets, Span<const i64> given) {
  const i64* entries = sized(given, buckets.size());
  run_sized(buckets.size(), [&] {
    for (size_t i = 0; i < buckets.size(); ++i) {
      const u64 bucket = buckets.data()[i];
      require(packer.can_take(bucket)), packer.add(bucket, entries[i]);
    }
  });
}

// Where each wanted number is among some that are distinct and not negative; or -1.
nb::object places_among(Span<const i64> numbers, Span<const i64> wanted) {
  const NewArray<i64> places(wanted.size());
  run_sized(numbers.size() + wanted.size(), [&] {
    NumberTable table(numbers.data(), numbers.size());
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (i64* place = table.find(numbers.data()[i])) *place = i;
    }
    for (size_t i = 0; i < wanted.size(); ++i) places.data[i] = table[wanted.data()[i]];
  });
  return places.object;
}

// Flags each of some pairs, taken in turn, of which neither side has been taken before. Each side
// is a number below the count of pairs.
nb::object unique_pairs(Span<const i64> firsts, Span<const i64> given) {
  const size_t count = firsts.size();
  const i64* seconds = sized(given, count);
  const NewArray<bool> kept(count);
  run_sized(count, [&] {
    std::vector<bool> is_taken[2] = {std::vector<bool>(count), std::vector<bool>(count)};
    for (size_t i = 0; i < count; ++i) {
      const u64 first = firsts.data()[i], second = seconds[i];
      require(first < count && second < count);
      kept.data[i] = !is_taken[0][first] && !is_taken[1][second];
      if (kept.data[i]) is_taken[0][first] = is_taken[1][second] = true;
    }
  });
  return kept.object;
}

// Copies the items of `item_bytes` at some places to `out`. Their cache misses overlap.
void take_items(Span<const u8> items, size_t item_bytes, Span<const i64> places, Span<u8> out,
                int workers) {
  constexpr size_t kAhead = 32;
  require(item_bytes && out.size() == places.size() * item_bytes);
  const auto copy = [&](size_t i, size_t end, auto size) KD_INLINE_LAMBDA {
    const u8* const from = items.data();
    u8* const to = out.data();
    const i64* const wanted = places.data();
    for (const u64 count = items.size() / size; i < end; ++i) {
      if (i + kAhead < end) __builtin_prefetch(from + u64(wanted[i + kAhead]) * size);
      const u64 place = read_once(wanted + i);
      require(place < count), std::memcpy(to + i * size, from + place * size, size);
    }
  };
  run_job(workers, [&](Job& job) {
    job.for_each_slice(places.size(), (1 << 19) / item_bytes + 1, [&](size_t i, size_t end) {
      if (item_bytes > 8 || item_bytes & (item_bytes - 1)) return copy(i, end, item_bytes);
      with_unsigned(item_bytes, [&](auto type) {
        copy(i, end, std::integral_constant<size_t, sizeof type>());
      });
    });
  });
}

}  // namespace

void bind_packing(nb::module_& module) {
  nb::class_<Packer>(module, "Packer").def("drain", drain).def("forms", forms);
  nb::class_<IntegerPacker, Packer>(module, "IntegerPacker")
      .def(nb::init<std::string, u64, size_t, bool>(), "name"_a, "count"_a, "width"_a, "rise"_a)
      .def("add", &IntegerPacker::add, exact("values"));
  nb::class_<LeafPacker, Packer>(module, "LeafPacker")
      .def("__init__", make_leaf_packer, "segment"_a, "grids"_a, nb::keep_alive<1, 2>())
      .def("bases", bases_of)
      .def("add", add_leaves, "end"_a, "workers"_a);
  nb::class_<ColumnPacker, Packer>(module, "ColumnPacker")
      .def("__init__", make_column_packer, "kind"_a, "width"_a, "length"_a, "slots"_a, "count"_a,
           "depth"_a, "compress"_a, "labels"_a.none())
      .def("sample", give_numbers<&ColumnPacker::sample>, exact("data"), "missing"_a.none())
      .def("grid", [](ColumnPacker& packer) { return as_tuple(packer.grid()); })
      .def("add_numbers", give_numbers<&ColumnPacker::add_numbers>, exact("data"),
           "missing"_a.none())
      .def("add_texts", give_texts, "data"_a, "missing"_a.none(), "offsets"_a);
  nb::class_<KeyPacker, Packer>(module, "KeyPacker")
      .def(nb::init<u64>(), "slots"_a)
      .def("entries", key_entries, exact("hashes"), "first_slot"_a)
      .def("add", add_key_entries, exact("buckets"), exact("entries"));
  module.def("key_hashes", key_hashes, "data"_a, "offsets"_a.none());
  module.attr("SLOTS_IN_A_KEY_BUCKET") = KeyBuckets::kSlotsInEach;
  module.def("grids_of", grids_of, exact("sample"), "known"_a);
  module.def("take_items", take_items, exact("items"), "item_bytes"_a, exact("places"),
             exact("out"), "workers"_a);
  module.def("unique_pairs", unique_pairs, exact("firsts"), exact("seconds"));
  module.def("places_among", places_among, exact("numbers"), exact("wanted"));
  module.attr("MOST_PACKED_LEAFSIZE") = kMostPackedLeafsize;
}

}  // namespace kd
