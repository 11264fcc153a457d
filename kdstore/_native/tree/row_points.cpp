#include "tree/row_points.hpp"

#include <cmath>
#include <utility>

namespace kd {

RowPoints::RowPoints(const i64* rows, size_t count, int dims, double* out)
    : rows_(rows), count_(count), out_(out) {
  std::fill_n(out, count * dims, std::nan(""));
  sought_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (rows[i] >= 0) sought_.push_back(i);
  }
}

bool RowPoints::seeks_any_of(u64 first_row, u64 end_row) const {
  return std::any_of(sought_.begin(), sought_.end(),
                     [&](size_t i) { return rows_[i] - first_row < end_row - first_row; });
}

void RowPoints::find_in(const Segment& segment, const Integers* order, u64 first_row, Job& job) {
  // With many shards, most lookups would be in vain.
  const bool are_many = sought_.size() > 2 * segment.own.count + 256;
  order && !are_many ? look_up(segment.own, *order, first_row, job) : scan(segment.own, job);
}

void RowPoints::look_up(const Tree& tree, const Integers& order, u64 first_row, Job& job) {
  constexpr size_t kStep = 256, kAhead = 8;
  const Integers stored = {static_cast<const u8*>(tree.rows), tree.count, tree.row_bytes(),
                           &tree.blocks};
  i64 wanted[kStep], found[kStep], positions[kStep];
  size_t places[kStep], left = 0;
  for (size_t next = 0; next < sought_.size();) {
    size_t size = 0;
    for (; next < sought_.size() && size < kStep; ++next) {
      const size_t i = sought_[next];
      if (u64(rows_[i]) < first_row || u64(rows_[i]) >= tree.row_limit) {
        sought_[left++] = i;
      } else {
        places[size] = i, wanted[size++] = rows_[i];
      }
    }
    find_floors(stored, &order, wanted, size, found, positions, job);
    for (size_t j = 0; j < size; ++j) {
      if (j + kAhead < size && found[j + kAhead] == wanted[j + kAhead]) {
        tree.prefetch_point(tree.leaf_holding(positions[j + kAhead]), positions[j + kAhead]);
      }
      if (found[j] != wanted[j]) {
        sought_[left++] = places[j];
      } else if (tree.is_live(positions[j])) {
        tree.read_point(positions[j], out_ + places[j] * tree.dims);
      }
    }
  }
  sought_.resize(left);
}

void RowPoints::scan(const Tree& tree, Job& job) {
  if (firsts_.empty()) {
    while (size_t{1} << bucket_bits_ < 2 * sought_.size()) ++bucket_bits_;
    firsts_.resize(size_t{1} << bucket_bits_), nexts_.resize(count_);
    for (const size_t i : sought_) nexts_[i] = std::exchange(firsts_[bucket_of(rows_[i])], i + 1);
  }
  job.for_each_slice(tree.count, 1 << 14, [&](u64 position, u64 end) {
    for (tree.check_rows(position, end); position < end; ++position) {
      const u64 row = tree.row(position);
      for (size_t link = firsts_[bucket_of(row)]; link; link = nexts_[link - 1]) {
        if (u64(rows_[link - 1]) != row || !tree.is_live(position)) continue;
        tree.read_point(position, out_ + (link - 1) * tree.dims);
      }
    }
  });
}

}  // namespace kd
