#include "build/leaf_packer.hpp"

#include "tree/leaf_reader.hpp"

namespace kd {

LeafPacker::LeafPacker(const Tree& tree, const std::vector<Grid>& grids)
    : tree_(tree), starts_(tree.leaves() + 1, 0, IntegerWriter::kRising) {
  arrays = {{"packed_points", &records_}, {"leaf_starts", &starts_}};
  starts_.add(0);
  std::vector<double> extent(2 * tree.dims);
  tree.read_extent(extent.data());
  for (int axis = 0; axis < tree.dims; ++axis) {
    const Grid& grid = grids[axis];
    u64 ends[] = {grid.bits_of(extent[axis]), grid.bits_of(extent[tree.dims + axis])}, unused[2];
    grid.split(ends, unused, 2);
    const size_t base_bytes = (width_to_hold(ends[1] - ends[0]) + 7) / 8;
    // Without a grid the steps are the floats' bits, which do not rise with negative numbers.
    axes_.push_back(grid.is_real() ? PackedAxis{grid, ends[0], base_bytes}
                                   : PackedAxis{grid, 0, 8});
  }
}

template <class T>
void LeafPacker::write_axis(const PackedAxis& axis, const T* values, size_t count,
                            std::string& out) const {
  u64 steps[kMostPackedLeafsize], corrections[kMostPackedLeafsize], magnitudes = 0, any = 0;
  widen<true>(reinterpret_cast<const u8*>(values), sizeof(T), count, steps);
  axis.grid.split(steps, corrections, count);
  for (size_t i = 0; i < count; ++i) {
    magnitudes |= corrections[i] ^ u64(i64(corrections[i]) >> 63), any |= corrections[i];
  }
  const Frame frame = frame_of(steps, count);
  const u64 base = count ? frame.base - axis.least : 0;
  if (base > first_bits(8 * axis.base_bytes)) {
    tree_.blocks.fail("a box does not enclose its points");
  }
  u8 record[2 * 8 * kMostPackedLeafsize + 32];
  record[0] = code_of_width(frame.width) | (any ? PackedAxis::kHasCorrections : 0);
  std::memcpy(record + 1, &base, sizeof base);
  u8* end = write_run(steps, count, frame.base, frame.width, record + 1 + axis.base_bytes);
  if (any) {
    const unsigned width = width_to_hold(magnitudes << 1 | 1);
    *end = code_of_width(width);
    end = write_run(corrections, count, corrections_base(width), width, end + 1);
  }
  out.append(reinterpret_cast<const char*>(record), end - record);
}

void LeafPacker::add(u64 end, Job& job) {
  constexpr size_t kSlice = 512;
  std::vector<std::string> pieces((end - next_leaf_ + kSlice - 1) / kSlice);
  std::vector<u64> sizes(end - next_leaf_);
  tree_.with_coordinate_type([&](auto type) {
    job.for_each_slice(sizes.size(), kSlice, [&](size_t i, size_t stop) {
      std::string& out = pieces[i / kSlice];
      for (LeafReader reader; i < stop; ++i) {
        const Leaf leaf = tree_.leaf_at(next_leaf_ + i);
        const auto* values = reader.points<decltype(type)>(tree_, leaf);
        const size_t before = out.size();
        for (int axis = 0; axis < tree_.dims; ++axis) {
          write_axis(axes_[axis], values + axis * leaf.count, leaf.count, out);
        }
        sizes[i] = out.size() - before;
      }
    });
  });
  for (const std::string& piece : pieces) records_.data += piece;
  for (u64& size : sizes) size = bytes_ += size;
  starts_.add(sizes.data(), sizes.size());
  next_leaf_ = end;
}

}  // namespace kd
