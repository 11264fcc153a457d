// The two passes of a radius, box or pair query: count, allocate or refuse, and list.
#pragma once

#include "bind/collections.hpp"
#include "bind/engine.hpp"
#include "search/listing.hpp"

namespace kd {

// What one hit costs once it is in a list, in a set or mapping, and in a sparse matrix's arrays.
constexpr size_t kListedBytes = 56, kKeyedBytes = 250, kMatrixBytes = 24;

// What to make of the hits.
struct Wanted {
  Listing::Layout layout;
  bool distances;
  Extra extra;
  bool sorted;
  size_t later_bytes;  // for each, once they are listed
};

struct Listed {
  NewArray<i64> offsets, words, places;
  NewArray<double> distances, points;
  size_t total;

  nb::object as_hits() const {
    return nb::make_tuple(offsets.object, words.object, distances.object,
                          places.object.is_none() ? points.object : places.object);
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
  void list(const Wanted& wanted, const Forest* source, Listed& found) const {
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
      if (forest_.hiding.mask || !queries_.are_kept()) Gate::fail_changed_arguments();
      throw Damage(std::string(engine_.name.c_str()) +
                   " is damaged: a box does not enclose its points");
    }
  }

 private:
  void for_each_batch(
      Job& job, Callback<void(const Batch&, size_t, const Space&, const Region&)> visit) const {
    queries_.for_each_batch(job, [&](const Batch& batch, size_t first, bool extreme) {
      visit(batch, first, engine_.space(forest_, p_, extreme), region_.from(first));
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

  void allocate(const Wanted& wanted, size_t total, size_t most, Listed& found) const {
    const int m = engine_.snapshot->geometry.m;
    const bool with_values =
        wanted.distances || wanted.extra != Extra::kNothing || wanted.layout == Listing::kEntry;
    const double each =
        8 * (words_for(wanted.layout) + wanted.distances + words_of(wanted.extra, m)) +
        wanted.later_bytes;
    // Each thread holds one query's hits, and no query is in two.
    const double held = std::min<double>(total, double(most) * workers_);
    require_room(total * each + held * working_bytes_per_hit(with_values, wanted.sorted), total,
                 wanted.layout == Listing::kPair ? "pairs" : "hits");
    found.total = total;
    Dimensions shape(total);
    found.words =
        NewArray<i64>(wanted.layout == Listing::kRow ? shape : shape.add(words_for(wanted.layout)));
    if (wanted.distances) found.distances = NewArray<double>(total);
    if (wanted.extra == Extra::kPlace) found.places = NewArray<i64>(total);
    if (wanted.extra == Extra::kPoint) found.points = NewArray<double>(Dimensions(total).add(m));
  }

  void fill(const Wanted& wanted, const Forest* source, const Listed& found, Job& job) const {
    forest_.expect_hits(size(), found.total);
    for_each_batch(job,
                   [&](const Batch& batch, size_t first, const Space& space, const Region& region) {
                     const Listing listing = {wanted.layout,
                                              source,
                                              found.offsets.data + first,
                                              found.words.data,
                                              found.distances.data,
                                              found.points.data,
                                              found.places.data,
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

}  // namespace kd
