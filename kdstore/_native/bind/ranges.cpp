// Radius, box and pair queries.
#include <numeric>

#include "bind/collections.hpp"
#include "bind/engine.hpp"
#include "search/range.hpp"

namespace kd {
namespace {

using Handle = nb::handle;

// What one hit costs once it is made of Python objects.
constexpr size_t kListedBytes = 56, kKeyedBytes = 250;

// What to make of the hits.
struct Wanted {
  Listing::Layout layout;
  bool distances, points, sorted;
  size_t later_bytes;  // for each, once they are listed
};

struct Found {
  NewArray<i64> offsets, words;
  NewArray<double> distances, points;
  size_t total;

  nb::object as_hits() const {
    return nb::make_tuple(offsets.object, words.object, distances.object, points.object);
  }
  nb::object list_for(size_t query, Collecting& collecting) const {
    const i64* ends = offsets.data + query;
    return collecting.list_of(words.data + ends[0], ends[1] - ends[0]);
  }
};

// One attempt's two passes.
class Passes {
 public:
  Passes(const Engine& engine, Reading& reading, const Forest& forest, Queries& queries,
         Region region, double p, int workers)
      : engine_(engine),
        reading_(reading),
        forest_(forest),
        queries_(queries),
        region_(region),
        p_(p),
        workers_(workers) {}

  size_t size() const { return queries_.size(); }

  void count(i64* counts) const {
    reading_.run(workers_, [&](Job& job) { count(counts, job); });
  }

  // `source` is that of stored queries.
  void list(const Wanted& wanted, const Forest* source, Found& found) const {
    require_room(8.0 * size(), size(), "queries");
    found.offsets = NewArray<i64>(size() + 1);
    i64 *offsets = found.offsets.data, most = 0;
    reading_.run(workers_, [&](Job& job) {
      offsets[0] = 0;
      count(offsets + 1, job);
      for (size_t i = 1; i <= size(); ++i) {
        most = std::max(most, offsets[i]);
        // Past any memory, the exact number is of no use.
        offsets[i] = std::min(offsets[i] + offsets[i - 1], i64{1} << 62);
      }
    });
    allocate(wanted, offsets[size()], most, found);
    if (!found.total) return;
    try {
      reading_.run(workers_, [&](Job& job) { fill(wanted, source, found, job); });
    } catch (const Miscount&) {
      reading_.require_steady();
      if (forest_.mask || !queries_.are_kept()) Gate::fail_changed_arguments();
      throw Damage(std::string(engine_.name.c_str()) +
                   " is damaged: a box does not enclose its points");
    }
  }

 private:
  void for_each_batch(
      Job& job, Callback<void(const Batch&, size_t, const Space&, const Region&)> visit) const {
    queries_.for_each_batch(job, [&](const Batch& batch, size_t first, bool extreme) {
      Region own = region_;
      if (own.radii) own.radii += first * own.radius_stride;
      visit(batch, first, engine_.space(forest_, p_, extreme), own);
    });
  }

  void count(i64* counts, Job& job) const {
    for_each_batch(job,
                   [&](const Batch& batch, size_t first, const Space& space, const Region& region) {
                     if (batch.is_stored()) std::fill_n(counts, batch.size(), 0);
                     count_hits(forest_, space, batch, region, counts + first, job);
                   });
  }

  void require_room(double bytes, size_t count, const char* what) const {
    if (!Gate::is_large(bytes)) return;
    reading_.require_steady();
    engine_.gate.ask(
        region_.kind == Region::kBox ? "require_room_for_boxes" : "require_room_for_balls", bytes,
        count, what);
  }

  void allocate(const Wanted& wanted, size_t total, size_t most, Found& found) const {
    const int m = engine_.snapshot->geometry.m;
    const bool with_values = wanted.distances || wanted.points || wanted.layout == Listing::kEntry;
    const double each =
        8 * (wanted.layout + wanted.distances + wanted.points * m) + wanted.later_bytes;
    // Each thread holds one query's hits, and no query is in two.
    const double held = std::min<double>(total, double(most) * workers_);
    require_room(total * each + held * working_bytes_per_hit(with_values, wanted.sorted), total,
                 wanted.layout == Listing::kPair ? "pairs" : "hits");
    found.total = total;
    Dimensions shape(total);
    found.words = NewArray<i64>(wanted.layout == Listing::kRow ? shape : shape.add(wanted.layout));
    if (wanted.distances) found.distances = NewArray<double>(total);
    if (wanted.points) found.points = NewArray<double>(Dimensions(total).add(m));
  }

  void fill(const Wanted& wanted, const Forest* source, const Found& found, Job& job) const {
    forest_.expect_hits(size(), found.total);
    for_each_batch(job,
                   [&](const Batch& batch, size_t first, const Space& space, const Region& region) {
                     const Listing listing = {wanted.layout,
                                              source,
                                              found.offsets.data + first,
                                              found.words.data,
                                              found.distances.data,
                                              found.points.data,
                                              wanted.sorted};
                     list_hits(forest_, space, batch, region, listing, job);
                   });
  }

  const Engine& engine_;
  Reading& reading_;
  const Forest& forest_;
  Queries& queries_;
  const Region region_;
  const double p_;
  const int workers_;
};

// The caller's balls or boxes.
class Ranges {
 public:
  virtual const Dimensions& shape() const = 0;
  virtual void search(Callback<void(const Passes&)> attempt) const = 0;

  nb::object count() const {
    i64 lone;
    const NewArray<i64> counts = shape().count() ? NewArray<i64>(shape()) : NewArray<i64>();
    search([&](const Passes& passes) { passes.count(shape().count() ? counts.data : &lone); });
    return shape().count() ? counts.object : numpy_integer(lone);
  }

  Found list(const Wanted& wanted) const {
    Found found;
    search([&](const Passes& passes) { passes.list(wanted, nullptr, found); });
    return found;
  }
};

class Balls : public Ranges {
 public:
  Balls(const Engine& engine, Handle x, Handle r, Handle p, Handle mask, Handle workers,
        bool allow_negative)
      : engine_(engine) {
    const Gate& gate = engine.gate;
    gate.points(x, centres_);
    radii_ = gate.radii(r, centres_.shape, allow_negative);
    p_ = gate.norm(p), mask_ = gate.mask(mask), workers_ = gate.workers(workers);
  }

  const Dimensions& shape() const override { return centres_.shape; }

  void search(Callback<void(const Passes&)> attempt) const override try {
    const Region region = {Region::kBall, radii_.values(), radii_.stride(), 0};
    engine_.search({Coordinates::kSearched, workers_, mask_.mask}, [&](Reading& reading,
                                                                       const Forest& forest) {
      Queries queries = Queries::of_points(forest, centres_.numbers, Queries::kTwoPasses);
      attempt(Passes(engine_, reading, forest, queries, region, p_, workers_));
    });
  } catch (const BadRow& bad) {
    engine_.gate.refuse("refuse_point", centres_.source, bad.row);
  }

 private:
  const Engine& engine_;
  GivenPoints centres_;
  GivenRadii radii_;
  GivenMask mask_;
  double p_;
  int workers_;
};

class Boxes : public Ranges {
 public:
  Boxes(const Engine& engine, Handle lo, Handle hi, Handle mask, Handle workers) : engine_(engine) {
    engine.gate.corners(lo, hi, lows_, highs_);
    mask_ = engine.gate.mask(mask), workers_ = engine.gate.workers(workers);
  }

  const Dimensions& shape() const override { return lows_.shape; }

  void search(Callback<void(const Passes&)> attempt) const override try {
    engine_.search({Coordinates::kOwn, workers_, mask_.mask},
                   [&](Reading& reading, const Forest& forest) {
                     Queries queries = Queries::of_boxes(forest, lows_.numbers, highs_.numbers);
                     const Region region = {Region::kBox, nullptr, 0, queries.pieces()};
                     attempt(Passes(engine_, reading, forest, queries, region, 2, workers_));
                   });
  } catch (const BadRow& bad) {
    engine_.gate.refuse("refuse_box", lows_.source, highs_.source, bad.row);
  }

 private:
  const Engine& engine_;
  GivenPoints lows_, highs_;
  GivenMask mask_;
  int workers_;
};

nb::object count_in_balls(const Engine& engine, Handle x, Handle r, Handle p, Handle mask,
                          Handle workers) {
  return Balls(engine, x, r, p, mask, workers, false).count();
}

nb::object hits_in_balls(const Engine& engine, Handle x, Handle r, Handle p, Handle mask,
                         Handle workers, Handle sort, Handle return_points) {
  const Wanted wanted = {Listing::kRow, true, is_true(return_points), is_true(sort), 0};
  return Balls(engine, x, r, p, mask, workers, false).list(wanted).as_hits();
}

nb::object count_in_boxes(const Engine& engine, Handle lo, Handle hi, Handle mask, Handle workers) {
  return Boxes(engine, lo, hi, mask, workers).count();
}

nb::object hits_in_boxes(const Engine& engine, Handle lo, Handle hi, Handle mask, Handle workers,
                         Handle sort, Handle return_points) {
  const Wanted wanted = {Listing::kRow, false, is_true(return_points), is_true(sort), 0};
  return Boxes(engine, lo, hi, mask, workers).list(wanted).as_hits();
}

// scipy's query_ball_point.
nb::object lists_in_balls(const Engine& engine, Handle x, Handle r, Handle p, Handle eps,
                          Handle workers, Handle return_sorted, Handle return_length, Handle mask) {
  engine.gate.eps(eps);
  const Balls balls(engine, x, r, p, mask, workers, true);
  if (is_true(return_length)) return balls.count();
  const bool sorted = return_sorted.is_none() || is_true(return_sorted);
  const Found found = balls.list({Listing::kRow, false, false, sorted, kListedBytes});
  Collecting collecting;
  if (!balls.shape().count()) return found.list_for(0, collecting);
  const NewArray<PyObject*> lists(balls.shape());
  const size_t count = PyArray_MultiplyList(balls.shape().sizes(), balls.shape().count());
  for (size_t i = 0; i < count; ++i) {
    Py_XSETREF(lists.data[i], found.list_for(i, collecting).release().ptr());
  }
  return lists.object;
}

// scipy's query_pairs.
nb::object pairs_within(const Engine& engine, Handle r, Handle p, Handle eps, Handle as_set,
                        Handle mask, Handle workers) {
  const Gate& gate = engine.gate;
  gate.eps(eps);
  const double radius = gate.distance(r, "r"), norm = gate.norm(p);
  const GivenMask hidden = gate.mask(mask);
  const int threads = gate.workers(workers);
  const Wanted wanted = {Listing::kPair, false, false, false, is_true(as_set) ? kKeyedBytes : 0};
  Found found;
  const Engine::Plan plan = {Coordinates::kSearched, threads, hidden.mask,
                             double(engine.snapshot->live_count())};
  engine.search(plan, [&](Reading& reading, const Forest& forest) {
    Queries queries = Queries::of_stored_points(forest);
    const Region region = {Region::kBallOfLaterPoints, &radius, 0, 0};
    Passes(engine, reading, forest, queries, region, norm, threads).list(wanted, &forest, found);
  });
  return wanted.later_bytes ? Collecting().set_of(found.words.data, found.total)
                            : found.words.object;
}

// Lists what lies within `radius` of each of the engine's points in `other`, and then calls
// then(reading, queries).
Found list_from_own_points(const Engine& engine, const Engine& other, double radius, Handle p,
                           Handle workers, const Wanted& wanted,
                           Callback<void(Reading&, const Forest&, Queries&)> then) {
  require(engine.snapshot->geometry.dims() == other.snapshot->geometry.dims());
  const double norm = other.gate.norm(p);
  const int threads = other.gate.workers(workers);
  Found found;
  other.search({Coordinates::kSearched, threads, {}, 0, &engine}, [&](Reading& reading,
                                                                      const Forest& forest) {
    const Forest source(*engine.snapshot, Coordinates::kSearched, reading.footprint);
    Queries queries = Queries::of_stored_points(source);
    const Region region = {Region::kBall, &radius, 0, 0};
    Passes(other, reading, forest, queries, region, norm, threads).list(wanted, &source, found);
    then(reading, source, queries);
  });
  return found;
}

// scipy's query_ball_tree.
nb::object lists_by_row(const Engine& engine, Handle other, Handle r, Handle p, Handle eps,
                        Handle workers) {
  engine.gate.eps(eps);
  const u64 n = engine.snapshot->n;
  constexpr u64 kNoQuery = ~u64{0};
  if (Gate::is_large(n * 2.0 * kListedBytes)) {
    engine.gate.ask("require_room_for_balls", n * 2.0 * kListedBytes, n, "lists");
  }
  std::vector<u64> query_of(n, kNoQuery);
  const auto number_queries = [&](Reading& reading, const Forest& source, Queries& queries) {
    reading.run(1, [&](Job& job) {
      queries.for_each_batch(job, [&](const Batch& batch, size_t, bool) {
        batch.share(job, [&](Tasks& tasks) {
          batch.run(
              tasks, job, [](u64) {},
              [&](const Query& query) {
                query_of[std::min(source.row(query.place), n - 1)] = query.index;
              });
        });
      });
    });
  };
  const Found found = list_from_own_points(
      engine, nb::cast<const Engine&>(other), engine.gate.distance(r, "r"), p, workers,
      {Listing::kRow, false, false, true, kListedBytes}, number_queries);
  Collecting collecting;
  nb::list lists;
  for (const u64 query : query_of) {
    lists.append(query == kNoQuery ? collecting.list_of(nullptr, 0)
                                   : found.list_for(query, collecting));
  }
  return lists;
}

// An (entries, 3) array of the row here, the row in `other`, and the bits of their distance.
nb::object distance_entries(const Engine& engine, Handle other, Handle max_distance, Handle p,
                            Handle keyed, Handle workers) {
  // A sparse matrix copies them once.
  const Wanted wanted = {Listing::kEntry, false, false, false, is_true(keyed) ? kKeyedBytes : 24};
  return list_from_own_points(engine, nb::cast<const Engine&>(other),
                              engine.gate.distance(max_distance, "max_distance"), p, workers,
                              wanted, [](Reading&, const Forest&, Queries&) {})
      .words.object;
}

}  // namespace

void bind_ranges(nb::handle engine) {
  define<count_in_balls>(engine, "count_in_balls");
  define<hits_in_balls>(engine, "hits_in_balls");
  define<lists_in_balls>(engine, "lists_in_balls");
  define<count_in_boxes>(engine, "count_in_boxes");
  define<hits_in_boxes>(engine, "hits_in_boxes");
  define<pairs_within>(engine, "pairs_within");
  define<lists_by_row>(engine, "lists_by_row");
  define<distance_entries>(engine, "distance_entries");
}

}  // namespace kd
