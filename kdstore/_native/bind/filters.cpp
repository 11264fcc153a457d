#include "bind/filters.hpp"

#include "bind/arguments.hpp"
#include "bind/values.hpp"
#include "search/screen.hpp"

namespace kd {
namespace {

using namespace nb::literals;

constexpr int kMostDepth = 256;

// The columns of one name. open(number) gives a segment's, and keeps it alive.
struct Field {
  Field(size_t segments, nb::object given, bool has_text, bool is_vector)
      : open(std::move(given)),
        has_text(has_text),
        is_vector(is_vector),
        columns(segments, [this](u32 number) {
          const Column* column;
          with_opened(open, number, [&](nb::handle x) { column = &nb::cast<const Column&>(x); });
          require(column->has_text() == this->has_text && (this->is_vector || column->length == 1));
          return column;
        }) {}

  const nb::object open;
  const bool has_text, is_vector;
  const Shelf<Column> columns;
};

Places* places_for(nb::tuple fields) {
  std::vector<const Shelf<Column>*> columns;
  for (nb::handle field : fields) columns.push_back(&nb::cast<const Field&>(field).columns);
  return new Places{fields, std::move(columns)};
}

Lookup* lookup_of_keys(Span<const i64> keys) {
  require(keys.size() < 1u << 30);
  return new Lookup(keys.data(), keys.size());
}

Lookup* lookup_of_texts(nb::handle bytes, nb::handle offsets, std::string kind, bool sorts) {
  const Texts texts = texts_in(bytes, offsets);
  require(texts.count < 1u << 30);
  return new Lookup(texts, kind_from(kind), sorts);
}

// Of keys, or with `offsets` of texts.
nb::object places_of(const Lookup& lookup, nb::handle data, nb::handle offsets) {
  const KeyValues values = key_values_in(data, offsets);
  require(lookup.is_of_texts == !values.numbers);
  const NewArray<i64> places(values.count);
  run_job(1, [&](Job& job) {
    job.for_each_slice(values.count, 1 << 12, [&](size_t i, size_t end) {
      if (values.numbers) {
        std::copy(values.numbers + i, values.numbers + end, places.data + i);
        return lookup.replace_with_places(places.data + i, end - i);
      }
      for (; i < end; ++i) places.data[i] = lookup.place_of(values.texts[i]);
    });
  });
  return places.object;
}

nb::object sort_keys(Span<const u8> bytes, std::string kind, size_t width) {
  require(width && width <= 8 && !(width & (width - 1)));
  const size_t count = bytes.size() / width;
  const NewArray<i64> keys(count);
  widen<false>(bytes.data(), width, count, reinterpret_cast<u64*>(keys.data));
  to_keys(kind_from(kind), width, keys.data, count);
  return keys.object;
}

// Sets a bit for each passing slot from `first`, which starts a block, to `end`. Returns a slot
// from `end` on, before which no more pass. A released column part has no `segment`.
u64 flag_slots(const GivenFilter& filter, u32 number, const Body& body, u64 slots,
               const Segment* segment, u64 first, u64 end, Span<u8> bits) {
  require(!filter.varies && first % kBlockSlots == 0 && first < end && end <= slots);
  require((!segment || segment->slots() == slots) && bits.size() >= (end - first + 63) / 64 * 8);
  require(std::uintptr_t(bits.data()) % 8 == 0);
  filter.require_fit(number + size_t{1}, segment ? segment->own.dims : kMaxDims);
  const Holder holder = {number, slots, segment ? &segment->own : nullptr};
  u64 next;
  Reading::of(
      body,
      [&](Job& job) {
        next = Screen(filter).flag(holder, first, end, reinterpret_cast<u64*>(bits.data()), job);
      },
      [&](FetchList& list) {
        for (const KeySource& source : filter.sources) {
          if (source.kind == KeySource::kAxis && segment) segment->own.want_all(list);
          if (!source.columns) continue;
          const Column& column = source.columns->open(number);
          column.want(first, end, Depth::kValues, list);
          if (segment) column.want_summaries(0, segment->own.groups(), list);
        }
      });
  return next;
}

}  // namespace

void GivenFilter::add(nb::handle given, int depth) {
  require(PyTuple_CheckExact(given.ptr()) && depth < kMostDepth);
  const auto item = [&](int i) { return nb::handle(PyTuple_GET_ITEM(given.ptr(), i)); };
  const size_t number = nodes.size();
  if (PyTuple_GET_SIZE(given.ptr()) == 2) {
    nodes.push_back({nb::cast<bool>(item(0)) ? Node::kAny : Node::kAll, 0, {}});
    for (nb::handle part : nb::cast<nb::tuple>(item(1))) add(part, depth + 1);
    nodes[number].end = nodes.size();
    return;
  }
  require(PyTuple_GET_SIZE(given.ptr()) == 5);
  const unsigned passes = nb::cast<unsigned>(item(2));
  Test test = {add_source(item(0), item(1), passes), passes, {}};
  if (PyLong_Check(item(4).ptr())) {
    const bool is_float = PyFloat_Check(item(3).ptr());
    test.only = {is_float ? key_of_float(nb::cast<double>(item(3))) : nb::cast<i64>(item(3)),
                 nb::cast<std::int8_t>(item(4))};
  } else {
    const auto keys = nb::cast<Span<const i64>>(item(3), false);
    test.keys = keys.data();
    test.ties = sized(nb::cast<Span<const std::int8_t>>(item(4), false), keys.size());
    varies = true, queries = std::min<u64>(queries, keys.size());
  }
  nodes.push_back({Node::kTest, u32(number + 1), test});
}

// Tests of the same keys share a source, so that those are read once.
u32 GivenFilter::add_source(nb::handle given, nb::handle lookup, unsigned passes) {
  KeySource source = {KeySource::kListed};
  if (!lookup.is_none()) source.lookup = &nb::cast<const Lookup&>(lookup);
  const bool is_of_texts = source.lookup && source.lookup->is_of_texts;
  if (given.is_none()) {
    source.kind = KeySource::kPlace;
  } else if (PyLong_Check(given.ptr())) {
    source.kind = KeySource::kAxis, source.axis = nb::cast<int>(given);
    require(source.axis >= 0 && !is_of_texts);
  } else if (nb::isinstance<Field>(given)) {
    const Field& field = nb::cast<const Field&>(given);
    const bool has_keys = field.has_text ? source.lookup != nullptr : !field.is_vector;
    require(has_keys ? is_of_texts == field.has_text
                     : passes == Test::kGap || passes == Test::kValue);
    source.kind = has_keys ? KeySource::kValues : KeySource::kGaps, source.columns = &field.columns;
  } else {
    const auto places = nb::cast<Span<const i64>>(given, false);
    source.places.assign(places.data(), places.data() + places.size());
    require(std::is_sorted(source.places.begin(), source.places.end()));
  }
  for (u32 i = 0; source.kind != KeySource::kListed && i < sources.size(); ++i) {
    const KeySource& known = sources[i];
    if (known.kind == source.kind && known.columns == source.columns &&
        known.lookup == source.lookup && known.axis == source.axis) {
      return i;
    }
  }
  sources.push_back(std::move(source));
  return sources.size() - 1;
}

void GivenFilter::require_fit(size_t segments, int m) const {
  for (const KeySource& source : sources) {
    require((!source.columns || source.columns->size() >= segments) && source.axis < m);
  }
}

void bind_filters(nb::module_& module) {
  nb::class_<Field>(module, "Field")
      .def(nb::init<size_t, nb::object, bool, bool>(), "segments"_a, "open"_a, "has_text"_a,
           "is_vector"_a);
  Places::type = nb::class_<Places>(module, "Places").def_static("for_reading", places_for).ptr();
  nb::class_<Lookup>(module, "Lookup")
      .def_static("of_keys", lookup_of_keys, exact("keys"))
      .def_static("of_texts", lookup_of_texts)
      .def("places_of", places_of, "data"_a, "offsets"_a.none());
  nb::class_<GivenFilter>(module, "Filter")
      .def(nb::init<nb::tuple>())
      .def("flag", flag_slots, "number"_a, "body"_a, "slots"_a, "segment"_a.none(), "first"_a,
           "end"_a, exact("bits"));
  module.def("sort_keys", sort_keys, exact("data"), "kind"_a, "width"_a);
}

}  // namespace kd
