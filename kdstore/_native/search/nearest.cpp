#include "search/convoy.hpp"
#include "search/queries.hpp"

namespace kd {
namespace {

// Writes one query's line of the result. `own_row` is left out if it is among those found.
KD_NOINLINE void write_ranks(const NearestRequest& request, u64 line, Found found, u64 own_row,
                             u64 missing_row) {
  size_t own = 0;
  while (own < found.count && found.neighbours[own].row != own_row) ++own;
  for (u64 column = 0, at = line * request.columns; column < request.columns; ++column, ++at) {
    u64 rank = request.ranks ? request.ranks[column] - 1 : column;
    rank += rank >= own;
    const Neighbour neighbour =
        rank < found.count ? found.neighbours[rank] : Neighbour{kInfinity, missing_row, ~u64{0}};
    request.distances[at] = neighbour.distance;
    request.rows[at] = neighbour.row;
    if (request.positions) request.positions[at] = neighbour.position;
  }
}

template <class T, class Collector, class Metric>
void answer_batch(const Batch& batch, bool own_points, const Metric& metric, const Goal& goal,
                  const NearestRequest& request, Effort& effort, Job& job) {
  const Tree& tree = goal.tree;
  job.run(batch.task_count(), [&](Tasks& tasks) {
    Collector best(goal, job);
    Search<T, Metric, Collector> search(tree, metric, request.hidden, best, job);
    Pacer pacer(job);
    const u64 columns = request.columns;
    const bool plain = !own_points && !request.ranks && !request.positions;
    const auto prepare = [&](u64 line) KD_INLINE_LAMBDA {
      for (const u64 at : {line * columns, (line + 1) * columns - 1}) {
        __builtin_prefetch(request.distances + at, 1);
        __builtin_prefetch(request.rows + at, 1);
      }
    };
    const auto deliver = [&](u64 index, Found found) KD_INLINE_LAMBDA {
      if (plain && found.count == columns) {
        for (u64 i = 0, at = index * columns; i < found.count; ++i, ++at) {
          request.distances[at] = found.neighbours[i].distance;
          request.rows[at] = found.neighbours[i].row;
        }
      } else {
        const u64 own_row = own_points ? tree.clamped_row(index) : tree.row_limit;
        write_ranks(request, own_points ? own_row : index, found, own_row, tree.row_limit);
      }
    };
    const auto answer_alone = [&](const Query& query) KD_INLINE_LAMBDA {
      pacer.step(32);  // its results may be the first to touch a huge page
      best.reset();
      search.from_leaf(query.values, query.home);
      deliver(query.index, best.finish());
    };
    if constexpr (Metric::kAnyDims) {
      Convoy<T, Metric, Collector> convoy(goal, metric, request.hidden, batch.size(), job);
      batch.run(tasks, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
        if (!convoy.forming()) {
          const u64 before = search.leaves_scanned;
          answer_alone(query);
          convoy.note_lone_query(search.leaves_scanned - before);
        } else if (convoy.add(query)) {
          convoy.travel(deliver);
        }
      });
      convoy.travel(deliver);
      effort.queries_in_convoys += convoy.queries_taken;
    } else {
      batch.run(tasks, prepare, answer_alone);
    }
    effort.leaves_scanned_alone += search.leaves_scanned;
  });
}

}  // namespace

void find_nearest(const Tree& tree, const Space& space, Queries queries,
                  const NearestRequest& request, Effort& effort, Job& job) {
  const bool own_points = !queries.values;
  u64 k = request.columns;
  if (request.ranks) k = *std::max_element(request.ranks, request.ranks + request.columns);
  k = std::max<u64>(1, std::min(k + own_points, tree.count));
  const Scale scale(space);
  // The upper bound is strict.
  const double limit = request.upper_bound == kInfinity
                           ? kLargest
                           : scale.limit(std::nextafter(request.upper_bound, -kInfinity));
  const Goal goal = {tree, scale, k, limit, scale.approximation(request.eps)};
  const Batch batch(tree, queries, job);
  with_metric(space, tree.dims, [&](const auto& metric) {
    tree.with_coordinate_type([&](auto type) {
      using T = decltype(type);
      if (k == 1) {
        answer_batch<T, BestOne>(batch, own_points, metric, goal, request, effort, job);
      } else if (k <= BestFew::kMost) {
        answer_batch<T, BestFew>(batch, own_points, metric, goal, request, effort, job);
      } else {
        answer_batch<T, BestMany>(batch, own_points, metric, goal, request, effort, job);
      }
    });
  });
}

}  // namespace kd
