// count_neighbors.
#include <numeric>

#include "bind/engine.hpp"
#include "search/pair_count.hpp"

namespace kd {
namespace {

using Handle = nb::handle;

// Calls count(first, second, space, radii, job) with both trees open. The radii rise.
template <class Count>
void walk_together(const Engine& engine, const Engine& other, Handle radii, Handle p,
                   Handle workers, Count count) {
  require(engine.snapshot->geometry.dims() == other.snapshot->geometry.dims());
  const auto [values, bins] = doubles_in(radii);
  const std::vector<double> edges(values, values + bins);
  const double norm = engine.gate.norm(p);
  const int threads = engine.gate.workers(workers);
  const Engine::Plan plan = {Coordinates::kSearched, threads, {}, 0, &other};
  engine.search(plan, [&](Reading& reading, const Forest& first) {
    const Forest second(*other.snapshot, Coordinates::kSearched, reading.footprint);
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

void bind_pair_counts(nb::handle engine) {
  define<count_by_distance>(engine, "count_by_distance");
  define<weigh_by_distance>(engine, "weigh_by_distance");
}

}  // namespace kd
