// query and query_self.
#include "bind/engine.hpp"

namespace kd {
namespace {

using Handle = nb::handle;

class NearestCall {
 public:
  NearestCall(const Engine& engine, Handle k, Handle eps, Handle p, Handle upper_bound,
              Handle workers, Handle mask, Handle return_points)
      : engine_(engine),
        ranks_(engine.gate.ranks(k)),
        p_(engine.gate.norm(p)),
        request_{ranks_.columns, ranks_.listed.empty() ? nullptr : ranks_.listed.data(),
                 engine.gate.eps(eps), engine.gate.distance(upper_bound, "distance_upper_bound")},
        deepest_(std::min(request_.deepest_rank(), engine.snapshot->live_count())),
        mask_(engine.gate.mask(mask)),
        workers_(engine.gate.workers(workers)),
        extra_(extra_for(return_points)),
        columns_(columns_for(return_points)) {}

  nb::object from_points(Handle x) {
    GivenPoints points;
    engine_.gate.points(x, points);
    allocate(points.shape, points.numbers.rows);
    try {
      engine_.search(plan(points.numbers.rows, points.numbers.rows, false),
                     [&](Reading& reading, const Forest& forest) {
                       Queries queries =
                           Queries::of_points(forest, points.numbers, Queries::kInPlace, deepest_);
                       reading.run(workers_, [&](Job& job) { find(forest, queries, job); });
                     });
    } catch (const BadRow& bad) {
      engine_.gate.refuse("refuse_point", points.source, bad.row);
    }
    return result();
  }

  nb::object from_stored_points() {
    const Snapshot& snapshot = *engine_.snapshot;
    allocate(snapshot.n, snapshot.n);
    engine_.search(
        plan(snapshot.live_count(), snapshot.n, true), [&](Reading& reading, const Forest& forest) {
          // A masked row has neighbours, and one that is not in the tree has none.
          const Forest source(snapshot, Coordinates::kSearched, reading.footprint, engine_.effort);
          Queries queries = Queries::of_stored_points(source);
          reading.run(workers_, [&](Job& job) {
            if (snapshot.live_count() < snapshot.n) {
              clear_neighbours(forest, out_, snapshot.n * ranks_.columns, job);
            }
            find(forest, queries, job);
          });
        });
    return result();
  }

 private:
  // What a thread keeps for each neighbour that it seeks.
  static constexpr double kWorkingBytes = 128;
  // The points of a leaf or so, before there is any bound.
  static constexpr double kLeastLookups = 32;

  Engine::Plan plan(size_t queries, u64 lines, bool are_stored) const {
    return Engine::Plan(Coordinates::kSearched, workers_)
        .from(queries, lines)
        .reaching(Reach()
                      .nearest(deepest_)
                      .within(&request_.upper_bound, 0, p_)
                      .reading(columns_)
                      .everywhere_if(are_stored))
        .under(mask_.mask, queries * (kLeastLookups + deepest_));
  }

  void allocate(Dimensions shape, size_t queries) {
    const int m = engine_.snapshot->geometry.m;
    const double bytes = 8.0 * queries * ranks_.columns * (2 + words_of(extra_, m)) +
                         kWorkingBytes * deepest_ * std::min<size_t>(workers_, queries);
    if (Gate::is_large(bytes)) {
      engine_.gate.ask("require_room_for_neighbours", bytes, queries, ranks_.columns);
    }
    if (request_.ranks || ranks_.columns > 1) shape.add(ranks_.columns);
    if (shape.count()) {
      distances_ = NewArray<double>(shape), rows_ = NewArray<i64>(shape);
      out_.distances = distances_.data, out_.rows = rows_.data;
    }
    if (extra_ == Extra::kPlace) out_.places = (places_ = NewArray<i64>(shape)).data;
    if (extra_ == Extra::kPoint) out_.points = (points_ = NewArray<double>(shape.add(m))).data;
  }

  void find(const Forest& forest, Queries& queries, Job& job) const {
    queries.for_each_batch(job, [&](const Batch& batch, size_t first, bool extreme) {
      const size_t cell = first * ranks_.columns, m = forest.snapshot.geometry.m;
      const NeighbourTable lines = {out_.distances + cell, out_.rows + cell,
                                    out_.points ? out_.points + cell * m : nullptr,
                                    out_.places ? out_.places + cell : nullptr};
      find_nearest(forest, engine_.space(forest, p_, extreme), batch, request_, lines, job);
    });
  }

  // As scipy returns them: a lone neighbour of a lone point is a float and an integer.
  nb::object result() const {
    const bool lone = out_.rows == &lone_row_;
    const nb::object distances = lone ? nb::float_(lone_distance_) : distances_.object;
    const nb::object rows = lone ? numpy_integer(lone_row_) : rows_.object;
    return checked(PyTuple_Pack(2 + (extra_ != Extra::kNothing), distances.ptr(), rows.ptr(),
                                (out_.places ? places_.object : points_.object).ptr()));
  }

  const Engine& engine_;
  const GivenRanks ranks_;
  const double p_;
  const NearestRequest request_;
  const u64 deepest_;
  const GivenMask mask_;
  const int workers_;
  const Extra extra_;
  const Columns* const columns_;
  NewArray<double> distances_, points_;
  NewArray<i64> rows_, places_;
  double lone_distance_;
  i64 lone_row_;
  NeighbourTable out_ = {&lone_distance_, &lone_row_, nullptr, nullptr};
};

// These give None if the engine may give up, and has.
nb::object nearest(const Engine& engine, Handle x, Handle k, Handle eps, Handle p,
                   Handle upper_bound, Handle workers, Handle mask, Handle return_points) try {
  return NearestCall(engine, k, eps, p, upper_bound, workers, mask, return_points).from_points(x);
} catch (const CostlyFilter&) {
  return nb::none();
}

nb::object nearest_to_own(const Engine& engine, Handle k, Handle eps, Handle p, Handle upper_bound,
                          Handle workers, Handle mask, Handle return_points) try {
  return NearestCall(engine, k, eps, p, upper_bound, workers, mask, return_points)
      .from_stored_points();
} catch (const CostlyFilter&) {
  return nb::none();
}

}  // namespace

void bind_nearest(nb::handle engine) {
  define<nearest>(engine, "nearest");
  define<nearest_to_own>(engine, "nearest_to_own");
}

}  // namespace kd
