// Queries over pairs of stored points, with scipy's results.
#include <numeric>

#include "bind/passes.hpp"
#include "search/pair_count.hpp"

namespace kd {
namespace {

using Handle = nb::handle;

// scipy's query_pairs.
nb::object pairs_within(const Engine& engine, Handle r, Handle p, Handle eps, Handle as_set,
                        Handle mask, Handle workers) {
  const Gate& gate = engine.gate;
  gate.eps(eps);
  const double radius = gate.distance(r, "r"), norm = gate.norm(p);
  const GivenMask hidden = gate.mask(mask);
  const int threads = gate.workers(workers);
  const Wanted wanted = {Listing::kPair, false, Extra::kNothing, false,
                         is_true(as_set) ? kKeyedBytes : 0};
  Listed found;
  const auto plan = Engine::Plan(Coordinates::kSearched, threads)
                        .under(hidden.mask, engine.snapshot->live_count());
  engine.search(plan, [&](Reading& reading, const Forest& forest) {
    Queries queries = Queries::of_stored_points(forest);
    const Region region = {Region::kBallOfLaterPoints, &radius, 0, 0};
    Passes(engine, reading, forest, queries, region, norm, threads).list(wanted, &forest, found);
  });
  return is_true(as_set) ? Collecting().set_of(found.words.data, found.total) : found.words.object;
}

// Lists what lies within `radius` of each of the engine's points in `other`, and then calls
// then(reading, queries).
Listed list_from_own_points(const Engine& engine, const Engine& other, double radius, Handle p,
                            Handle workers, const Wanted& wanted,
                            Callback<void(Reading&, const Forest&, Queries&)> then) {
  require(engine.snapshot->geometry.dims() == other.snapshot->geometry.dims());
  const double norm = other.gate.norm(p);
  const int threads = other.gate.workers(workers);
  Listed found;
  const auto plan = Engine::Plan(Coordinates::kSearched, threads)
                        .beside(engine)
                        .reaching(Reach().within(&radius, 0, norm));
  other.search(plan, [&](Reading& reading, const Forest& forest) {
    const Forest source(*engine.snapshot, Coordinates::kSearched, reading.footprint, engine.effort);
    if (forest.outlook) reading.run(1, [&](Job& job) { prefetch_for(forest, source, job); });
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
  const Listed found = list_from_own_points(
      engine, nb::cast<const Engine&>(other), engine.gate.distance(r, "r"), p, workers,
      {Listing::kRow, false, Extra::kNothing, true, kListedBytes}, number_queries);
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
  const Wanted wanted = {Listing::kEntry, false, Extra::kNothing, false,
                         is_true(keyed) ? kKeyedBytes : kMatrixBytes};
  return list_from_own_points(engine, nb::cast<const Engine&>(other),
                              engine.gate.distance(max_distance, "max_distance"), p, workers,
                              wanted, [](Reading&, const Forest&, Queries&) {})
      .words.object;
}

// Calls count(first, second, space, radii, job) with both trees open. The radii rise.
template <class Count>
void walk_together(const Engine& engine, const Engine& other, Handle radii, Handle p,
                   Handle workers, Count count) {
  require(engine.snapshot->geometry.dims() == other.snapshot->geometry.dims());
  const auto [values, bins] = doubles_in(radii);
  const std::vector<double> edges(values, values + bins);
  const double norm = engine.gate.norm(p);
  const int threads = engine.gate.workers(workers);
  const auto plan = Engine::Plan(Coordinates::kSearched, threads).beside(other);
  engine.search(plan, [&](Reading& reading, const Forest& first) {
    const Forest second(*other.snapshot, Coordinates::kSearched, reading.footprint, other.effort);
    first.expect_to_read_all(), second.expect_to_read_all();
    const Space space = engine.space(first, norm, second.is_extreme());
    reading.run(threads, [&](Job& job) { count(first, second, space, edges, job); });
  });
}

nb::object count_by_distance(const Engine& engine, Handle other, Handle radii, Handle p,
                             Handle cumulative, Handle workers) {
  const NewArray<i64> counts(doubles_in(radii).second);
  walk_together(engine, nb::cast<const Engine&>(other), radii, p, workers, [&](auto&... arguments) {
    const std::vector<i64> found = count_pairs(arguments...);
    std::copy(found.begin(), found.end(), counts.data);
  });
  if (is_true(cumulative))
    std::partial_sum(counts.data, counts.data + doubles_in(radii).second, counts.data);
  return counts.object;
}

const double* weights_for(const Engine& engine, Handle given) {
  if (given.is_none()) return nullptr;
  const auto [weights, count] = doubles_in(given);
  require(count == engine.snapshot->n);
  return weights;
}

nb::object weigh_by_distance(const Engine& engine, Handle given_other, Handle radii, Handle p,
                             Handle own_weights, Handle other_weights, Handle cumulative,
                             Handle workers) {
  const bool accumulates = is_true(cumulative);
  const Engine& other = nb::cast<const Engine&>(given_other);
  const double *by_row = weights_for(engine, own_weights),
               *other_by_row = weights_for(other, other_weights);
  // A weight for each point, and about as much again for the nodes of small leaves.
  const double bytes =
      2.0 * sizeof(double) * (engine.snapshot->live_count() + other.snapshot->live_count());
  if (Gate::is_large(bytes)) engine.gate.ask("require_room_for_weights", bytes);
  const NewArray<double> sums(doubles_in(radii).second);
  const auto weigh = [&](const Forest& first, const Forest& second, const Space& space,
                         const std::vector<double>& edges, Job& job) {
    const auto weighted = [&](const Forest& forest, const double* weights) {
      return WeightedForest{
          forest, weights ? weights_by_place(forest, weights, job) : std::vector<Weights>()};
    };
    const WeightedForest ours = weighted(first, by_row), theirs = weighted(second, other_by_row);
    std::vector<Sum> found = weigh_pairs(ours, theirs, space, edges, job);
    for (size_t bin = 1; accumulates && bin < found.size(); ++bin) found[bin] += found[bin - 1];
    std::transform(found.begin(), found.end(), sums.data, [](Sum sum) { return sum.rounded(); });
  };
  try {
    walk_together(engine, other, radii, p, workers, weigh);
  } catch (const BadRow& bad) {
    engine.gate.refuse("refuse_weight", bad.row);
  }
  return sums.object;
}

}  // namespace

void bind_pairs(nb::handle engine) {
  define<pairs_within>(engine, "pairs_within");
  define<lists_by_row>(engine, "lists_by_row");
  define<distance_entries>(engine, "distance_entries");
  define<count_by_distance>(engine, "count_by_distance");
  define<weigh_by_distance>(engine, "weigh_by_distance");
}

}  // namespace kd
