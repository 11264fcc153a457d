#include "search/normals.hpp"

#include "search/nearest.hpp"
#include "search/range.hpp"
#include "search/tile.hpp"

namespace kd {
namespace {

// Eight symmetric matrices, which Jacobi's rotations make diagonal. Unlike the closed form, they
// are accurate where eigenvalues nearly meet, and need no function whose last bit depends on the
// machine.
struct Eigensystems {
  Lanes diagonal[3], off[3];  // each of the latter lies in the other two axes' row and column
  Lanes vectors[3][3];        // [which][axis]

  // Each lane gets the same steps, whatever the others hold.
  void solve() {
    constexpr int kSweeps = 5;
    KD_UNROLLED(i, 3) KD_UNROLLED(j, 3) vectors[i][j] = i == j;
    const Lanes negligible = (diagonal[0] + diagonal[1] + diagonal[2]) * 0x1p-60;
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      rotate<0, 1, 2>(negligible), rotate<0, 2, 1>(negligible), rotate<1, 2, 0>(negligible);
    }
    order<0, 1>(), order<1, 2>(), order<0, 1>();
  }

  template <int P, int Q, int Other>
  KD_INLINE void rotate(const Lanes& negligible) {
    const unsigned turning = negligible < abs(off[Other]);
    if (!turning) return;
    const Lanes element = off[Other], half_gap = (diagonal[Q] - diagonal[P]) * 0.5;
    const Lanes reach = abs(half_gap) + sqrt(half_gap * half_gap + element * element);
    const Lanes tangent =
        element / choose(turning, choose(half_gap < 0.0, 0.0 - reach, reach), 1.0);
    const Lanes cosine = 1.0 / sqrt(1.0 + tangent * tangent), sine = tangent * cosine;
    const auto set = [turning](Lanes& x, const Lanes& value) { x = choose(turning, value, x); };
    const auto turn = [&](Lanes& p, Lanes& q) {
      const Lanes old = p;
      set(p, cosine * old - sine * q), set(q, sine * old + cosine * q);
    };
    set(diagonal[P], diagonal[P] - tangent * element),
        set(diagonal[Q], diagonal[Q] + tangent * element);
    set(off[Other], 0.0), turn(off[Q], off[P]);
    KD_UNROLLED(axis, 3) turn(vectors[P][axis], vectors[Q][axis]);
  }

  template <int P, int Q>
  KD_INLINE void order() {
    const auto swap = [swapping = diagonal[Q] < diagonal[P]](Lanes& p, Lanes& q) {
      const Lanes old = p;
      p = choose(swapping, q, p), q = choose(swapping, old, q);
    };
    swap(diagonal[P], diagonal[Q]);
    KD_UNROLLED(axis, 3) swap(vectors[P][axis], vectors[Q][axis]);
  }
};

// Works on eight neighbourhoods at a time, with a lane each.
class Shapes : public NeighbourSink {
 public:
  Shapes(const Forest& forest, const Space& space, size_t queries, double* normals,
         double* eigenvalues)
      : forest_(forest),
        periods_(space.periods),
        normals_(normals),
        eigenvalues_(eigenvalues),
        points_(blocks_for(queries, 256)) {}

  void take(const Query& query, Found found) override {
    const size_t lane = size_, count = found.count;
    if (offsets_.size() < count) offsets_.resize(count);
    // From the query, since far from the origin a covariance would lose its digits; and in units
    // of about the farthest, so that no square overflows.
    const u64 exponent = count ? bit_cast<u64>(found.distances[count - 1]) >> 52 : 0;
    units_[lane] = bit_cast<double>(std::clamp<u64>(exponent, 1, 2045) << 52);
    const double own[] = {query.values[0], query.values[1], query.values[2]};
    for (size_t i = 0; i < count; ++i) {
      const double* point = point_at(found.places[i]);
      KD_UNROLLED(axis, 3) offsets_[i].along[axis][lane] = point[axis] - own[axis];
    }
    counts_[lane] = count, rows_[lane] = line_of(forest_, query);
    __builtin_prefetch(normals_ + 3 * rows_[lane], 1),
        __builtin_prefetch(eigenvalues_ + 3 * rows_[lane], 1);
    if (++size_ == kLanes) flush();
  }

  void flush() override {
    std::fill(counts_ + size_, counts_ + kLanes, 0), std::fill(units_ + size_, units_ + kLanes, 1);
    Eigensystems systems;
    write_covariances(systems);
    systems.solve();
    double normals[3][kLanes], values[3][kLanes];
    const Lanes* normal = systems.vectors[0];
    const auto or_else = [](const Lanes& x, const Lanes& other) {
      return choose(0.0 < abs(x), x, other);
    };
    const unsigned flipping = or_else(normal[2], or_else(normal[1], normal[0])) < 0.0;
    const unsigned lacking = Lanes::load(counts_) < 3.0;
    const Lanes units = Lanes::load(units_), nan = std::nan("");
    KD_UNROLLED(i, 3) {
      choose(lacking, nan, choose(flipping, 0.0 - normal[i], normal[i] + 0.0)).store(normals[i]);
      choose(lacking, nan, max(systems.diagonal[i], 0.0) * units * units + 0.0).store(values[i]);
    }
    for (size_t lane = 0; lane < size_; ++lane) {
      KD_UNROLLED(i, 3) {
        normals_[3 * rows_[lane] + i] = normals[i][lane],
                                   eigenvalues_[3 * rows_[lane] + i] = values[i][lane];
      }
    }
    size_ = 0;
  }

 private:
  static constexpr size_t kBlockPoints = 64;
  struct Points {
    double values[kBlockPoints][3];
  };
  struct Offsets {
    double along[3][kLanes];
  };

  KD_INLINE const double* point_at(u64 place) {
    const auto read = [&](Points& out) KD_NOINLINE {
      const Tree& tree = forest_.enter(segment_of(place));
      const u64 first = position_of(place) - place % kBlockPoints;
      leaves_.for_each_point(tree, first, std::min<u64>(first + kBlockPoints, tree.count),
                             [&](u64 at, const auto* point, size_t stride) {
                               KD_UNROLLED(axis, 3)
                               out.values[at - first][axis] = point[axis * stride];
                             });
    };
    return points_.get(segment_of(place), position_of(place) / kBlockPoints, read)
        .values[place % kBlockPoints];
  }

  void write_covariances(Eigensystems& out) {
    const Lanes counts = Lanes::load(counts_), scale = 1.0 / Lanes::load(units_);
    const size_t most = greatest(counts);
    Lanes means[3] = {0.0, 0.0, 0.0};
    for (size_t i = 0; i < most; ++i) {
      KD_UNROLLED(axis, 3) {
        Lanes offset = choose(double(i) < counts, Lanes::load(offsets_[i].along[axis]), 0.0);
        if (periods_) {
          const Lanes period = periods_[axis], half = period * 0.5;
          offset = choose(half < offset, offset - period,
                          choose(offset < 0.0 - half, offset + period, offset));
        }
        (offset * scale).store(offsets_[i].along[axis]), means[axis] = means[axis] + offset * scale;
      }
    }
    const Lanes divisor = max(counts, 1.0);
    KD_UNROLLED(axis, 3)
    means[axis] = means[axis] / divisor, out.diagonal[axis] = out.off[axis] = 0.0;
    for (size_t i = 0; i < most; ++i) {
      Lanes own[3];
      KD_UNROLLED(axis, 3)
      own[axis] =
          choose(double(i) < counts, Lanes::load(offsets_[i].along[axis]) - means[axis], 0.0);
      KD_UNROLLED(axis, 3) {
        out.diagonal[axis] = out.diagonal[axis] + own[axis] * own[axis];
        out.off[axis] = out.off[axis] + own[(axis + 1) % 3] * own[(axis + 2) % 3];
      }
    }
    KD_UNROLLED(axis, 3)
    out.diagonal[axis] = out.diagonal[axis] / divisor, out.off[axis] = out.off[axis] / divisor;
  }

  const Forest& forest_;
  const double* const periods_;
  double *const normals_, *const eigenvalues_;
  LeafReader leaves_;
  BlockCache<Points> points_;
  std::vector<Offsets> offsets_;  // by rank
  size_t size_ = 0;
  double counts_[kLanes], units_[kLanes];
  u64 rows_[kLanes];
};

}  // namespace

void find_normals(const Forest& forest, const Space& space, const Batch& batch, u64 k,
                  double radius, double* normals, double* eigenvalues, Job& job) {
  const auto shapes = [&]() -> std::unique_ptr<NeighbourSink> {
    return std::make_unique<Shapes>(forest, space, batch.size(), normals, eigenvalues);
  };
  if (k) return find_nearest(forest, space, batch, k - 1, radius, shapes, job);
  const auto in_order = [&]() -> std::unique_ptr<HitSink> {
    return std::make_unique<InOrder>(shapes(), forest, space, job);
  };
  find_hits(forest, space, batch, {Region::kBall, &radius, 0, 0}, in_order, job);
}

}  // namespace kd
