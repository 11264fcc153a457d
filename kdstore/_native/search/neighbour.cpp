#include "search/neighbour.hpp"

namespace kd {

// Deals into buckets by squared distance, which in few dimensions fills them about evenly; what
// is left for insertion sort is then nearly in order.
void NeighbourSorter::sort(const Neighbour* in, size_t count, Neighbour* out) {
  constexpr size_t kCrowded = 24;
  double farthest = 0;
  for (size_t i = 0; i < count; ++i) farthest = std::max(farthest, in[i].distance);
  const double unit = farthest > 1e-300 ? 1 / farthest : 0, buckets = 2 * count;
  const auto bucket_of = [&](const Neighbour& neighbour) {
    const double fraction = neighbour.distance * unit;
    return size_t(i64(std::min(buckets, fraction * fraction * buckets)));
  };
  starts_.assign(2 * count + 2, 0);
  size_t fullest = 0;
  for (size_t i = 0; i < count; ++i) fullest = std::max(fullest, ++starts_[bucket_of(in[i]) + 1]);
  for (size_t i = 1; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
  for (size_t i = 0; i < count; ++i) {
    pacer_.step();
    out[starts_[bucket_of(in[i])]++] = in[i];
  }
  if (fullest > kCrowded) {
    size_t begin = 0;
    for (const size_t end : starts_) {
      if (end - begin > kCrowded) {
        std::sort(out + begin, out + end, [&](const Neighbour& a, const Neighbour& b) {
          pacer_.step();
          return a < b;
        });
      }
      begin = end;
    }
  }
  for (size_t i = 1; i < count; ++i) {
    if (!(out[i] < out[i - 1])) continue;
    pacer_.step();
    const Neighbour moving = out[i];
    size_t at = i;
    for (; at && moving < out[at - 1]; --at) out[at] = out[at - 1];
    out[at] = moving;
  }
}

}  // namespace kd
