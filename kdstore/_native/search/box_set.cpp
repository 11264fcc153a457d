// Which shards a query must visit.
#include "search/queries.hpp"

namespace kd {
namespace {

// Calls visit(query, keys), where keys(group) gives its near keys to that group's boxes.
template <class Visit>
void for_each_query(BoxSet set, const Space& space, Queries queries, Job& job, Visit visit) {
  with_metric(space, queries.stride, [&](const auto& metric) {
    job.for_each_slice(queries.count, 4096, [&](size_t i, size_t end) {
      for (; i < end; ++i) {
        const double* point = queries.values + i * queries.stride;
        visit(i, [&](size_t group) {
          const double* boxes = set.boxes + group * queries.stride * 2 * kLanes;
          return metric.near_keys(point, point, boxes, kLargest);
        });
      }
    });
  });
}

}  // namespace

void find_nearest_boxes(BoxSet set, const Space& space, Queries queries, i64* nearest, Job& job) {
  for_each_query(set, space, queries, job, [&](size_t i, auto keys_to) {
    double best = kInfinity;
    i64 box = 0;
    for (size_t group = 0; group < set.groups; ++group) {
      const Lanes keys = keys_to(group);
      const double key = least(keys);
      box = key < best ? group * kLanes + lowest_bit((keys <= key) | 0x80) : box;
      best = std::min(best, key);
    }
    nearest[i] = box;
  });
}

void find_boxes_in_reach(BoxSet set, const Space& space, Queries queries, const double* radii,
                         u8* reached, Job& job) {
  const Scale scale(space);
  for_each_query(set, space, queries, job, [&](size_t i, auto keys_to) {
    const double bound = scale.past_limit(radii[i]);
    for (size_t group = 0; group < set.groups; ++group) {
      reached[group * queries.count + i] = keys_to(group) <= bound;
    }
  });
}

}  // namespace kd
