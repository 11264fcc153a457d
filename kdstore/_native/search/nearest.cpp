#include "search/nearest.hpp"

#include "search/convoy.hpp"

namespace kd {
namespace {

void write_neighbour(const Forest& forest, NeighbourTable out, u64 cell, Neighbour neighbour) {
  out.distances[cell] = neighbour.distance;
  out.rows[cell] = neighbour.row;
  if (out.points) {
    forest.read_own_point(neighbour.place, out.points + cell * forest.snapshot.geometry.m);
  }
}

Neighbour missing(const Forest& forest) { return {kInfinity, forest.snapshot.n, kNoPlace}; }

KD_NOINLINE void write_ranks(const Forest& forest, const NearestRequest& request,
                             NeighbourTable out, const Query& query, Found found, Pacer& pacer) {
  u64 line = query.index;
  size_t own = found.count;
  if (query.place != kNoPlace) {
    line = forest.enter(segment_of(query.place)).clamped_row(position_of(query.place));
    for (own = 0; own < found.count && found.neighbours[own].place != query.place;) ++own;
  }
  for (u64 column = 0; column < request.columns; ++column) {
    pacer.step();
    u64 rank = request.ranks ? request.ranks[column] - 1 : column;
    rank += rank >= own;
    write_neighbour(forest, out, line * request.columns + column,
                    rank < found.count ? found.neighbours[rank] : missing(forest));
  }
}

template <class Collector, class Metric>
void answer_batch(const Batch& batch, const Metric& metric, const Goal& goal,
                  const NearestRequest& request, NeighbourTable out, Effort& effort, Job& job) {
  const Forest& forest = goal.forest;
  batch.share(job, [&](Tasks& tasks) {
    Collector best(goal, job);
    Search<Metric, Collector> search(forest, metric, best, job);
    Pacer pacer(job);
    const u64 columns = request.columns;
    const bool stored = batch.is_stored(), plain = !stored && !request.ranks && !out.points;
    const auto prepare = [&](u64 line) KD_INLINE_LAMBDA {
      for (const u64 at : {line * columns, (line + 1) * columns - 1}) {
        __builtin_prefetch(out.distances + at, 1);
        __builtin_prefetch(out.rows + at, 1);
      }
    };
    const auto deliver = [&](const Query& query, Found found) KD_INLINE_LAMBDA {
      if (!plain || found.count != columns) {
        return write_ranks(forest, request, out, query, found, pacer);
      }
      for (u64 i = 0, at = query.index * columns; i < found.count; ++i, ++at) {
        out.distances[at] = found.neighbours[i].distance;
        out.rows[at] = found.neighbours[i].row;
      }
    };
    // A mask may have hidden all of a stored point's segment, which is then in no directory.
    const auto located = [&](Query query) KD_INLINE_LAMBDA {
      if (stored && KD_UNLIKELY(!forest.snapshot.live_count(query.segment)) &&
          !forest.snapshot.is_single()) {
        query.segment = kNoSegment;
      }
      return query;
    };
    const auto answer_alone = [&](const Query& query) KD_INLINE_LAMBDA {
      pacer.step(32);  // its results may be the first to touch a huge page
      best.reset();
      search.nearest_from(query.values, located(query).segment, query.leaf, query.overlays);
      deliver(query, best.finish());
    };
    if constexpr (Metric::kAnyDims) {
      Convoy<Metric, Collector> convoy(goal, metric, batch.size(), job);
      batch.run(tasks, job, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
        if (!convoy.forming()) {
          const u64 before = search.leaves_scanned;
          answer_alone(query);
          convoy.note_lone_query(query, search.leaves_scanned - before);
        } else if (convoy.add(query)) {
          convoy.travel(deliver);
        }
      });
      convoy.travel(deliver);
      effort.queries_in_convoys += convoy.queries_taken;
    } else {
      batch.run(tasks, job, prepare, answer_alone);
    }
    effort.leaves_scanned_alone += search.leaves_scanned;
  });
}

}  // namespace

void find_nearest(const Forest& forest, const Space& space, const Batch& batch,
                  const NearestRequest& request, NeighbourTable out, Effort& effort, Job& job) {
  const u64 wanted = request.deepest_rank() + batch.is_stored();
  const u64 k = std::max<u64>(1, std::min(wanted, forest.snapshot.live_count()));
  const Scale scale(space);
  // The upper bound is strict.
  const double limit = request.upper_bound == kInfinity
                           ? kLargest
                           : scale.limit(std::nextafter(request.upper_bound, -kInfinity));
  const Goal goal = {forest, scale, k, limit, scale.approximation(request.eps)};
  with_metric(space, forest.dims(), [&](const auto& metric) {
    if (k == 1) {
      answer_batch<BestOne>(batch, metric, goal, request, out, effort, job);
    } else if (k <= BestFew::kMost) {
      answer_batch<BestFew>(batch, metric, goal, request, out, effort, job);
    } else {
      answer_batch<BestMany>(batch, metric, goal, request, out, effort, job);
    }
  });
}

void clear_neighbours(const Forest& forest, NeighbourTable out, size_t cells, Job& job) {
  job.for_each_slice(cells, 1 << 14, [&](size_t cell, size_t end) {
    for (; cell < end; ++cell) write_neighbour(forest, out, cell, missing(forest));
  });
}

}  // namespace kd
