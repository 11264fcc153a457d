#include "bind/engine.hpp"

namespace kd {

namespace {

constexpr u64 kLeastAllowance = 4096, kNoLimit = Screen::kNoLimit;

// A snapshot whose live flags hide all that a mask does, and a filter unless it is null.
std::unique_ptr<Snapshot> flagged(const Snapshot& whole, Mask mask, const Filter* filter,
                                  Footprint& footprint, Job& job) {
  const Buffer<u8> kept = mask ? mask.kept_bits(whole.n, job) : Buffer<u8>();
  const auto hide = [&](u32 number, u64 first, u64 end, u64* dead) {
    if (!filter) return;
    u64 passing[kMostHidden / 64];
    Screen(*filter).flag(Holder::of(number, whole.opened(number)), first, end, passing, job);
    for (size_t i = 0; first + 64 * i < end; ++i) dead[i] |= ~passing[i];
  };
  return whole.with_only({kept.get()}, hide, footprint, job);
}

}  // namespace

// A mask is looked up row by row and a filter tested leaf by leaf, which costs a small call
// nothing. Once that has taken about as long as one pass over all rows would, the call starts again
// with them turned into live flags.
void Engine::search(const Plan& plan, Callback<void(Reading&, const Forest&)> attempt) const {
  const u64 points = snapshot->live_count();
  Hiding hiding = {plan.mask, kLeastAllowance + points / 4, screening.filter, screening.first_query,
                   kLeastAllowance + 3 * points};
  const Filter* varying = hiding.filter && hiding.filter->varies ? hiding.filter : nullptr;
  require(!hiding.filter || plan.lines);
  if (varying) {
    require(hiding.first_query + *plan.lines <= varying->queries);
    // Its caller's other way takes as long as so many tests of each point.
    constexpr double kTestsToRegroup = 64;
    if (screening.may_give_up) {
      hiding.allowance_for_each = kTestsToRegroup * points / std::max(1.0, plan.queries);
    } else {
      hiding.filter_allowance = kNoLimit;
    }
  }
  bool as_flags = plan.mask && plan.least_mask_lookups > hiding.mask_allowance;
  // Even measuring every point for every query would take only tens of microseconds.
  constexpr double kBriefValues = 1 << 16;
  constexpr u64 kOverheadInPoints = 64;  // of a query, however small the tree
  const double most_values =
      plan.queries * (points + kOverheadInPoints) * snapshot->geometry.dims();
  const auto try_once = [&](Reading& reading) {
    reading.is_brief = most_values <= kBriefValues && snapshot->is_single() && !as_flags;
    const double bytes = as_flags ? snapshot->flag_bytes() : 0;
    if (Gate::is_large(bytes) && !is_true(gate.ask("has_room", bytes))) {
      as_flags = false, hiding.mask_allowance = kNoLimit;
      if (!varying) hiding.filter_allowance = kNoLimit;
    }
    const Outlook known = {&plan.reach, reading.misses},
                  *outlook = reading.misses ? &known : nullptr;
    for (size_t i = 0; outlook && plan.reach.columns && i < plan.reach.columns->size(); ++i) {
      require((*plan.reach.columns)[i]->size() >= snapshot->size());
    }
    if (!as_flags) {
      const Forest forest(*snapshot, plan.coordinates, reading.footprint, effort, hiding, outlook);
      if (outlook && plan.reach.is_everywhere) prefetch_everything(forest);
      return attempt(reading, forest);
    }
    std::unique_ptr<Snapshot> part;
    reading.run(plan.workers, [&](Job& job) {
      part =
          flagged(*snapshot, plan.mask, varying ? nullptr : hiding.filter, reading.footprint, job);
    });
    Hiding rest = hiding;
    rest.mask = {}, rest.filter = varying;
    attempt(reading, Forest(*part, plan.coordinates, reading.footprint, effort, rest, outlook));
  };
  Reading::steadily(is_in_files || (plan.other && plan.other->is_in_files), [&](Reading& reading) {
    for (;;) {
      try {
        return try_once(reading);
      } catch (const NewlyExtreme&) {
      } catch (const CostlyMask&) {
        as_flags = true;
      } catch (const CostlyFilter&) {
        if (varying) throw;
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
    const Segment* segment;
    with_opened(open, number, [&](nb::handle opened) { segment = &fitting(opened, dims, m, n); });
    return segment;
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
  engine.gate.ask("require_room_for_flags", engine.snapshot->flag_bytes());
  std::unique_ptr<Snapshot> part;
  Reading::steadily(engine.is_in_files, [&](Reading& reading) {
    reading.run(1, [&](Job& job) {
      part = engine.snapshot->with_only(kept, [](auto...) {}, reading.footprint, job);
    });
  });
  return new Engine(std::move(part), nb::borrow(whole.h), engine.gate.object(), engine.name,
                    engine.is_in_files);
}

Engine* filtered(nb::pointer_and_handle<Engine> whole, nb::pointer_and_handle<GivenFilter> filter,
                 u64 first_query, bool may_give_up) {
  require(!whole.p->screening.filter);
  filter.p->require_fit(whole.p->snapshot->size(), whole.p->snapshot->geometry.m);
  return new Engine(*whole.p, nb::make_tuple(whole.h, filter.h),
                    {filter.p, first_query, may_give_up});
}

// Flags the places, of rows with or without points, that pass its filter.
nb::object passing_places(const Engine& engine, Span<const i64> places) {
  const NewArray<bool> passing(places.size());
  require(engine.screening.filter && !engine.screening.filter->varies);
  Reading::steadily(engine.is_in_files, [&](Reading& reading) {
    const Forest forest(*engine.snapshot, Coordinates::kOwn, reading.footprint, engine.effort);
    reading.run(1, [&](Job& job) {
      Screen screen(*engine.screening.filter);
      Pacer pacer(job);
      for (size_t i = 0; i < places.size(); ++i, pacer.step()) {
        const u64 place = places.data()[i];
        passing.data[i] = false;
        if (segment_of(place) >= engine.snapshot->size()) continue;
        forest.enter(segment_of(place));
        const Holder holder = forest.holder(segment_of(place));
        require(position_of(place) < holder.slots);
        passing.data[i] = screen.passing(holder, 0, position_of(place), 1);
      }
    });
  });
  return passing.object;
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
      .def("filtered", filtered)
      .def("passing", passing_places, exact("places"))
      .def("extent", extent)
      .def_prop_ro("live_count", [](const Engine& x) { return x.snapshot->live_count(); })
      .def_prop_ro("leaves_scanned", [](const Engine& x) { return u64{x.effort.leaves_scanned}; })
      .def_prop_ro("queries_in_packets",
                   [](const Engine& x) { return u64{x.effort.queries_in_packets}; })
      .def_prop_ro("joint_queries", [](const Engine& x) { return u64{x.effort.joint_queries}; });
  bind_nearest(engine);
  bind_ranges(engine);
  bind_pairs(engine);
  bind_neighbourhoods(engine);
  module.attr("SMALL_RESULT_BYTES") = Gate::kSmallResultBytes;
}

}  // namespace kd
