#include "search/nearest.hpp"

#include "search/best_one.hpp"
#include "search/joint_search.hpp"
#include "search/packet.hpp"

namespace kd {
namespace {

void write_neighbour(const Forest& forest, NeighbourTable out, u64 cell, Neighbour neighbour) {
  out.distances[cell] = neighbour.distance;
  out.rows[cell] = neighbour.row;
  if (out.places) out.places[cell] = neighbour.place;
  if (out.points) {
    forest.read_own_point(neighbour.place, out.points + cell * forest.snapshot.geometry.m);
  }
}

Neighbour missing(const Forest& forest) { return {kInfinity, forest.snapshot.n, kNoPlace}; }

KD_NOINLINE void write_ranks(const Forest& forest, const NearestRequest& request,
                             NeighbourTable out, const Query& query, Found found, Pacer& pacer) {
  size_t own = query.place == kNoPlace ? found.count : 0;
  while (own < found.count && found.places[own] != query.place) ++own;
  u64 column = 0;
  const u64 first_cell = line_of(forest, query) * request.columns;
  if (!request.ranks && !out.points && !out.places) {
    for (const u64 end = std::min<u64>(request.columns, found.count - (own < found.count));
         column < end; ++column) {
      const size_t rank = column + (column >= own);
      out.distances[first_cell + column] = found.distances[rank];
      out.rows[first_cell + column] = found.rows[rank];
    }
  }
  for (; column < request.columns; ++column) {
    pacer.step();
    u64 rank = request.ranks ? request.ranks[column] - 1 : column;
    rank += rank >= own;
    write_neighbour(forest, out, first_cell + column,
                    rank < found.count
                        ? Neighbour{found.distances[rank], found.rows[rank], found.places[rank]}
                        : missing(forest));
  }
}

template <class Collector, class Metric>
void answer_batch(const Batch& batch, const Metric& metric, const Goal& goal,
                  const NearestRequest& request, NeighbourTable out,
                  const NewNeighbourSink* new_sink, Job& job) {
  const Forest& forest = goal.forest;
  batch.share(job, [&](Tasks& tasks) {
    const std::unique_ptr<NeighbourSink> sink = new_sink ? (*new_sink)() : nullptr;
    Collector best(goal, job);
    LeafReader leaves(LeafReader::kSweepBytes);
    const std::unique_ptr<Screen> screen = forest.new_screen(batch.first());
    Search<Metric, Collector> search(forest, metric, best, leaves, job, screen.get());
    Pacer pacer(job);
    const u64 columns = request.columns;
    const bool stored = batch.is_stored(),
               plain = !sink && !stored && !request.ranks && !out.points;
    const auto prepare = [&](u64 line) KD_INLINE_LAMBDA {
      if (KD_UNLIKELY(sink))
        return sink->by_query ? __builtin_prefetch(sink->by_query + line, 1) : void();
      const u64 last = (line + 1) * columns - 1;
      for (u64 at = line * columns, end = std::min(last, at + 64) + kLanes; at < end;
           at += kLanes) {
        __builtin_prefetch(out.distances + std::min(at, last), 1);
        __builtin_prefetch(out.rows + std::min(at, last), 1);
        if (out.places) __builtin_prefetch(out.places + std::min(at, last), 1);
      }
      const u64 values = out.points ? columns * forest.snapshot.geometry.m : 0;
      for (u64 at = 0; values && at < std::min<u64>(values, 128) + kLanes; at += kLanes) {
        __builtin_prefetch(out.points + line * values + std::min(at, values - 1), 1);
      }
    };
    const auto deliver = [&](const Query& query, Found found) KD_INLINE_LAMBDA {
      if (!plain || found.count != columns) {
        return sink ? sink->take(query, found)
                    : write_ranks(forest, request, out, query, found, pacer);
      }
      for (u64 i = 0, at = query.index * columns; i < found.count; ++i, ++at) {
        out.distances[at] = found.distances[i];
        out.rows[at] = found.rows[i];
      }
      if (out.places) std::copy_n(found.places, columns, out.places + query.index * columns);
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
      if (KD_UNLIKELY(screen)) search.screen_for(line_of(forest, query));
      search.nearest_from(query.values, located(query).segment, query.leaf, query.overlays);
      deliver(query, best.finish());
    };
    if constexpr (!Metric::kDims) {
      JointSearch<Metric, Collector> joint(goal, metric, batch.size(), leaves, screen.get(), job);
      batch.run(tasks, job, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
        if (!joint.is_forming()) {
          const u64 before = search.leaves_scanned;
          answer_alone(query);
          joint.note_lone_query(query, search.leaves_scanned - before);
        } else if (joint.add(query)) {
          joint.travel(deliver);
        }
      });
      joint.travel(deliver);
      forest.effort.joint_queries += joint.queries_taken;
    } else {
      using Packet = kd::Packet<Metric::kDims>;
      const auto packet = Packet::suits(goal, batch)
                              ? std::make_unique<Packet>(goal, leaves, screen.get(), job)
                              : nullptr;
      const auto fall_back = [&](const Query& query) KD_NOINLINE { answer_alone(query); };
      batch.run(tasks, job, prepare, [&](const Query& query) KD_INLINE_LAMBDA {
        if (!packet || located(query).segment == kNoSegment) return answer_alone(query);
        if (stored && !sink) prepare(line_of(forest, query));
        packet->offer(query, deliver, fall_back);
      });
      if (packet) {
        packet->flush(deliver, fall_back);
        forest.effort.queries_in_packets += packet->queries_answered;
        search.leaves_scanned += packet->leaves_scanned;
      }
    }
    if (sink) sink->flush();
    forest.effort.leaves_scanned += search.leaves_scanned;
  });
}

void answer(const Forest& forest, const Space& space, const Batch& batch,
            const NearestRequest& request, NeighbourTable out, const NewNeighbourSink* new_sink,
            Job& job) {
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
      answer_batch<BestOne>(batch, metric, goal, request, out, new_sink, job);
    } else {
      answer_batch<BestK>(batch, metric, goal, request, out, new_sink, job);
    }
  });
}

}  // namespace

void find_nearest(const Forest& forest, const Space& space, const Batch& batch,
                  const NearestRequest& request, NeighbourTable out, Job& job) {
  answer(forest, space, batch, request, out, nullptr, job);
}

void find_nearest(const Forest& forest, const Space& space, const Batch& batch, u64 k,
                  double radius, NewNeighbourSink new_sink, Job& job) {
  answer(forest, space, batch, {k, nullptr, 0, std::nextafter(radius, kInfinity)}, {}, &new_sink,
         job);
}

void clear_neighbours(const Forest& forest, NeighbourTable out, size_t cells, Job& job) {
  job.for_each_slice(cells, 1 << 14, [&](size_t cell, size_t end) {
    for (; cell < end; ++cell) write_neighbour(forest, out, cell, missing(forest));
  });
}

}  // namespace kd
