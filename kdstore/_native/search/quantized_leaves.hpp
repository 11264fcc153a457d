// A group of leaves with a byte for each coordinate, which rules most of its points out for a query
// at a fraction of the cost of measuring them. It drops none that is within the query's bound.
#pragma once

#include <vector>

#include "tree/leaf_reader.hpp"

namespace kd {

class QuantizedLeaves {
 public:
  // So many queries meet so many points at once, with their sums in half of the registers.
#if defined(__AVX512F__)
  static constexpr size_t kQueries = 8, kAbreast = 32;
#elif defined(__AVX2__)
  static constexpr size_t kQueries = 4, kAbreast = 16;
#else
  static constexpr size_t kQueries = 2, kAbreast = 16;
#endif

  // The greatest magnitudes of a point's bytes and of a query's.
  struct Limits {
    int point, query;

    // x86 multiplies signed bytes only by unsigned ones, so there a query's are offset.
#if defined(__aarch64__)
    constexpr int offset() const { return 0; }
#else
    constexpr int offset() const { return query; }
#endif
    // Beyond this, a float could not hold a point's sum of squares exactly.
    constexpr size_t most_dims() const { return (1 << 24) / (point * (point + 2 * offset())); }
  };

  // What a query keeps for as long as the grid stays the same.
  struct Rounded {
    u64 grid = 0;
    double outside, error, squares;
    std::vector<int> bytes;
  };

  // Lays a grid over a group of boxes, for all the leaves below them.
  void cover(const Tree& tree, int tier, u64 parent);

  // Takes the leaves under `parent`. Returns false if they do not suit it.
  bool load(const Tree& tree, u64 parent, LeafReader& reader);
  size_t size() const { return count_; }

  // Puts a query with its largest wanted key in one of the slots, which are filled from the first.
  void ask(size_t slot, const double* query, double bound, Rounded& rounded);

  void sift();

  // A bit for each of the points that may be within that slot's bound, and then 8 bytes of zeros.
  const u8* survivors(size_t slot) const { return &survivors_[slot * stride_]; }

 private:
  template <class T>
  void round_points(const Tree& tree, u64 parent, LeafReader& reader);
  void round_query(const double* query, Rounded& rounded) const;

  u64 grid_ = 0;
  Limits limits_ = {};
  size_t dims_ = 0, quads_ = 0, count_ = 0, stride_ = 0;
  std::vector<double> centre_;
  double scale_ = 0, point_error_ = 0;
  std::vector<int> staged_;  // [four axes][point], a byte an axis
  std::vector<int> points_;  // the same for each run of kAbreast
  std::vector<int> starts_;  // of each point's sum
  const int* queries_[kQueries] = {};
  int thresholds_[kQueries] = {};
  std::vector<u8> survivors_;
};

}  // namespace kd
