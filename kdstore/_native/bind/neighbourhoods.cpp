// cluster, aggregate and normals. Python has checked all but the queries and the shared options.
#include "bind/engine.hpp"
#include "search/aggregate.hpp"
#include "search/clusters.hpp"
#include "search/normals.hpp"

namespace kd {
namespace {

using Handle = nb::handle;

// Runs a job as a phase of Python's `Reporter`, unless that is None.
void run_phase(Reading& reading, int workers, Handle reporter, const char* name, u64 total,
               Callback<void(Job&)> work) {
  if (reporter.is_none()) return reading.run(workers, work);
  call_method(reporter, "begin", name, total);
  reading.run(workers, work,
              [&](size_t done) { call_method(reporter, "preview", std::min<u64>(done, total)); });
  call_method(reporter, "advance", total);
}

NewArray<double> filled(const Dimensions& shape, double value) {
  const NewArray<double> array(shape);
  const size_t size = PyArray_MultiplyList(shape.sizes(), shape.count());
  const auto fill = [&](size_t first, size_t end) {
    std::fill(array.data + first, array.data + end, value);
  };
  run_job(1, [&](Job& job) { job.for_each_slice(size, 1 << 20, fill); });
  return array;
}

// A line for each row, which holds `of_absent` where the tree has no point.
NewArray<double> lines_by_row(const Engine& engine, const Dimensions& shape, double of_absent) {
  const bool has_all = engine.snapshot->live_count() == engine.snapshot->n;
  return has_all ? NewArray<double>(shape) : filled(shape, of_absent);
}

nb::object cluster(const Engine& engine, Handle given_radius, Handle least_samples,
                   Handle least_size, Handle p, Handle given_workers, Handle reporter) {
  const double radius = nb::cast<double>(given_radius), norm = engine.gate.norm(p);
  const int workers = engine.gate.workers(given_workers);
  const u64 samples = nb::cast<u64>(least_samples), size = nb::cast<u64>(least_size);
  const u64 points = engine.snapshot->live_count();
  const NewArray<i64> labels(engine.snapshot->n);
  engine.search({Coordinates::kSearched, workers}, [&](Reading& reading, const Forest& forest) {
    forest.expect_to_read_all();
    Clustering clusters(forest, engine.space(forest, norm, false), radius, reading.footprint);
    const auto run = [&](const char* name, u64 total, Callback<void(Job&)> work) {
      run_phase(reading, workers, reporter, name, total, work);
    };
    if (samples > 1) run("counting", points, [&](Job& job) { clusters.find_cores(samples, job); });
    run("linking", clusters.cores(), [&](Job& job) { clusters.link_cores(job); });
    run("labelling", points, [&](Job& job) {
      clusters.attach_borders(job), clusters.write_labels(size, labels.data, job);
    });
  });
  return labels.object;
}

// `k` is 0 for all within the radius.
nb::object normals(const Engine& engine, Handle k, Handle given_radius, Handle given_workers,
                   Handle reporter) {
  const Snapshot& snapshot = *engine.snapshot;
  require(snapshot.geometry.m == 3);
  const double radius = nb::cast<double>(given_radius);
  const int workers = engine.gate.workers(given_workers);
  const u64 count = nb::cast<u64>(k);
  const NewArray<double> directions =
      lines_by_row(engine, Dimensions(snapshot.n).add(3), std::nan(""));
  const NewArray<double> values = lines_by_row(engine, Dimensions(snapshot.n).add(3), std::nan(""));
  engine.search({Coordinates::kSearched, workers}, [&](Reading& reading, const Forest& forest) {
    Queries queries = Queries::of_stored_points(forest);
    run_phase(reading, workers, reporter, "searching", queries.size(), [&](Job& job) {
      queries.for_each_batch(job, [&](const Batch& batch, size_t, bool extreme) {
        find_normals(forest, engine.space(forest, 2, extreme), batch, count, radius,
                     directions.data, values.data, job);
      });
    });
  });
  return nb::make_tuple(directions.object, values.object);
}

// `x` is None for the stored points. `values` is a filter whose one source gives them, or None.
// `radii` is None, or an array of one or of one for each query.
nb::object aggregate_of(const Engine& engine, Handle x, Handle values, Handle how, Handle k,
                        Handle radii, Handle power, Handle p, Handle given_workers,
                        Handle reporter) {
  const Snapshot& snapshot = *engine.snapshot;
  const double norm = engine.gate.norm(p);
  const int workers = engine.gate.workers(given_workers);
  Aggregate wanted = {Aggregate::How(nb::cast<int>(how)),
                      nullptr,
                      nb::cast<double>(power),
                      nb::cast<u64>(k),
                      {Region::kBall, nullptr, 0, 0}};
  if (!values.is_none()) {
    const GivenFilter& filter = nb::cast<const GivenFilter&>(values);
    filter.require_fit(snapshot.size(), snapshot.geometry.m);
    wanted.values = &filter.sources.at(0);
  }
  GivenPoints points;
  if (!x.is_none()) engine.gate.points(x, points);
  const size_t lines = x.is_none() ? snapshot.n : points.numbers.rows;
  if (!radii.is_none()) {
    const auto [own, count] = doubles_in(radii);
    require(count == 1 || count == lines);
    wanted.region = {Region::kBall, own, count != 1, 0};
  }
  require(wanted.k || wanted.region.radii);
  const NewArray<double> totals = x.is_none() ? lines_by_row(engine, lines, wanted.of_nothing())
                                              : NewArray<double>(points.shape);
  Columns read;
  if (wanted.values && wanted.values->columns) read.push_back(wanted.values->columns);
  Reach reach = Reach().nearest(wanted.k).reading(&read).everywhere_if(x.is_none());
  reach.within(wanted.region.radii, wanted.region.radius_stride, norm);
  const auto plan = Engine::Plan(Coordinates::kSearched, workers)
                        .from(x.is_none() ? snapshot.live_count() : lines, lines)
                        .reaching(reach);
  try {
    engine.search(plan, [&](Reading& reading, const Forest& forest) {
      // A row that the filter hides has neighbours all the same.
      const Forest source(snapshot, Coordinates::kSearched, reading.footprint, engine.effort);
      Queries queries =
          x.is_none() ? Queries::of_stored_points(source)
                      : Queries::of_points(forest, points.numbers, Queries::kInPlace, wanted.k);
      run_phase(reading, workers, reporter, "searching", queries.size(), [&](Job& job) {
        queries.for_each_batch(job, [&](const Batch& batch, size_t first, bool extreme) {
          Aggregate own = wanted;
          own.region = wanted.region.from(first);
          aggregate(forest, engine.space(forest, norm, extreme), batch, own, totals.data + first,
                    job);
        });
      });
    });
  } catch (const BadRow& bad) {
    engine.gate.refuse("refuse_point", points.source, bad.row);
  }
  return totals.object;
}

}  // namespace

void bind_neighbourhoods(nb::handle engine) {
  define<cluster>(engine, "cluster");
  define<normals>(engine, "normals");
  define<aggregate_of>(engine, "aggregate");
}

}  // namespace kd
