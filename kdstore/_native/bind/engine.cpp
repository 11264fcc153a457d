#include "bind/engine.hpp"

namespace kd {

PyObject* places_wanted;

// A mask is looked up row by row, which costs a small call nothing. Once that has taken about as
// long as one pass over all rows would, the call starts again with the mask turned into live flags.
void Engine::search(const Plan& plan, Callback<void(Reading&, const Forest&)> attempt) const {
  constexpr u64 kLeastAllowance = 4096, kNoLimit = ~u64{0};
  u64 allowance = kLeastAllowance + snapshot->live_count() / 4;
  bool as_flags = plan.mask && plan.least_mask_lookups > allowance;
  // Even measuring every point for every query would take only tens of microseconds.
  constexpr double kBriefValues = 1 << 16;
  constexpr u64 kOverheadInPoints = 64;  // of a query, however small the tree
  const double most_values =
      plan.queries * (snapshot->live_count() + kOverheadInPoints) * snapshot->geometry.dims();
  const auto try_once = [&](Reading& reading) {
    reading.is_brief = most_values <= kBriefValues && snapshot->is_single() && !as_flags;
    const double bytes = as_flags ? snapshot->filter_bytes() : 0;
    if (Gate::is_large(bytes) && !is_true(gate.ask("has_room", bytes))) {
      as_flags = false, allowance = kNoLimit;
    }
    if (!as_flags) {
      return attempt(reading, Forest(*snapshot, plan.coordinates, reading.footprint, effort,
                                     plan.mask, allowance));
    }
    std::unique_ptr<Snapshot> part;
    reading.run(plan.workers, [&](Job& job) {
      part = snapshot->with_only({plan.mask.kept_bits(snapshot->n, job).get()}, reading.footprint,
                                 job);
    });
    attempt(reading, Forest(*part, plan.coordinates, reading.footprint, effort));
  };
  Reading::steadily(is_in_files || (plan.other && plan.other->is_in_files), [&](Reading& reading) {
    for (;;) {
      try {
        return try_once(reading);
      } catch (const NewlyExtreme&) {
      } catch (const CostlyMask&) {
        as_flags = true;
      }
    }
  });
}

namespace {

// (m, sphere radius, latitude axis, periods or None)
Geometry geometry_from(const nb::tuple& space) {
  Geometry geometry = {
      nb::cast<int>(space[0]), nb::cast<double>(space[1]), nb::cast<int>(space[2]), {}};
  if (!space[3].is_none()) {
    for (nb::handle period : nb::object(space[3]))
      geometry.periods.push_back(nb::cast<double>(period));
    require(geometry.periods.size() == size_t(geometry.m) && !geometry.sphere_radius);
  }
  require(geometry.m >= 1 && geometry.m <= kMaxDims &&
          (!geometry.sphere_radius || geometry.m == 2));
  require(geometry.latitude_axis == 0 || geometry.latitude_axis == 1);
  return geometry;
}

const Segment& fitting(nb::handle given, int dims, int m, u64 n) {
  const Segment& segment = nb::cast<const Segment&>(given);
  require(segment.searched.dims == dims && segment.own.dims == m && segment.own.row_limit <= n);
  return segment;
}

Engine* of_one_segment(nb::object gate, nb::str name, nb::tuple space, u64 n, nb::object only) {
  const Geometry geometry = geometry_from(space);
  const Segment& segment = fitting(only, geometry.dims(), geometry.m, n);
  return new Engine(std::make_unique<Snapshot>(geometry, n, segment), only, gate, name,
                    segment.body.watch);
}

// open(number) gives a segment, and keeps it alive. `sizes` count their live points.
Engine* of_segments(nb::object gate, nb::str name, nb::tuple space, u64 n, Span<const i64> sizes,
                    Span<const double> searched_boxes, Span<const double> own_boxes,
                    nb::object open) {
  const Geometry geometry = geometry_from(space);
  require(sizes.size() <= kMaxSegments);
  const auto opener = [open = open.ptr(), dims = geometry.dims(), m = geometry.m, n](u32 number) {
    struct Lock {
      PyGILState_STATE state;
      ~Lock() { PyGILState_Release(state); }
    } lock;
    PyObject* segment;
    or_park_at_shutdown([&] {
      lock.state = PyGILState_Ensure();
      segment = PyObject_CallFunction(open, "I", number);
    });
    return &fitting(checked(segment), dims, m, n);
  };
  auto snapshot = std::make_unique<Snapshot>(
      geometry, n, std::vector<u64>(sizes.data(), sizes.data() + sizes.size()),
      sized(searched_boxes, sizes.size() * 2 * geometry.dims()),
      sized(own_boxes, sizes.size() * 2 * geometry.m), opener);
  return new Engine(std::move(snapshot), open, gate, name, true);
}

Engine* view_of(nb::pointer_and_handle<Engine> whole, Span<const u8> bits) {
  const Engine& engine = *whole.p;
  const KeptRows kept = {sized(bits, (engine.snapshot->n + 7) / 8)};
  engine.gate.ask("require_room_for_flags", engine.snapshot->filter_bytes());
  std::unique_ptr<Snapshot> part;
  Reading::steadily(engine.is_in_files, [&](Reading& reading) {
    reading.run(1,
                [&](Job& job) { part = engine.snapshot->with_only(kept, reading.footprint, job); });
  });
  return new Engine(std::move(part), nb::borrow(whole.h), engine.gate.object(), engine.name,
                    engine.is_in_files);
}

// The lows and the highs of the boxes, in the caller's coordinates; as in scipy, zeros if there are
// no points.
nb::object extent(const Engine& engine) {
  const Snapshot& snapshot = *engine.snapshot;
  const NewArray<double> ends(Dimensions(2).add(snapshot.geometry.m));
  std::fill_n(ends.data, 2 * snapshot.geometry.m, 0);
  engine.search({Coordinates::kOwn, 1}, [&](Reading&, const Forest& forest) {
    if (snapshot.live_count()) forest.read_extent(ends.data);
  });
  return ends.object;
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<Engine> engine(module, "Engine");
  engine.def_static("of_one_segment", of_one_segment)
      .def_static("of_segments", of_segments)
      .def("with_only", view_of, exact("kept"))
      .def("extent", extent)
      .def_prop_ro("live_count", [](const Engine& x) { return x.snapshot->live_count(); })
      .def_prop_ro("leaves_scanned", [](const Engine& x) { return u64{x.effort.leaves_scanned}; })
      .def_prop_ro("queries_in_packets",
                   [](const Engine& x) { return u64{x.effort.queries_in_packets}; })
      .def_prop_ro("queries_in_convoys",
                   [](const Engine& x) { return u64{x.effort.queries_in_convoys}; });
  bind_nearest(engine);
  bind_ranges(engine);
  bind_pairs(engine);
  module.attr("PLACES") = nb::handle(places_wanted = nb::str("places").release().ptr());
  module.attr("SMALL_RESULT_BYTES") = Gate::kSmallResultBytes;
}

}  // namespace kd
