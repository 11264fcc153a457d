// Queries from the caller's balls and boxes.
#include "bind/passes.hpp"

namespace kd {
namespace {

using Handle = nb::handle;

// The caller's balls or boxes.
class Ranges {
 public:
  explicit Ranges(const Engine& engine) : engine_(engine) {}

  virtual const Dimensions& shape() const = 0;
  virtual void search(Reach reach, Callback<void(const Passes&)> attempt) const = 0;

  nb::object count() const {
    const i64 size = PyArray_MultiplyList(shape().sizes(), shape().count());
    if (Gate::is_large(8.0 * size)) engine_.gate.ask("require_room_for_counts", size);
    i64 lone;
    const NewArray<i64> counts = shape().count() ? NewArray<i64>(shape()) : NewArray<i64>();
    Reach reach;
    reach.only_counts = true;
    search(reach,
           [&](const Passes& passes) { passes.count(shape().count() ? counts.data : &lone); });
    return shape().count() ? counts.object : numpy_integer(lone);
  }

  Listed list(const Wanted& wanted, const Columns* columns = nullptr) const {
    Listed found;
    Reach reach;
    reach.columns = columns;
    search(reach, [&](const Passes& passes) { passes.list(wanted, nullptr, found); });
    return found;
  }

 protected:
  const Engine& engine_;
};

class Balls : public Ranges {
 public:
  Balls(const Engine& engine, Handle x, Handle r, Handle p, Handle mask, Handle workers,
        bool allow_negative)
      : Ranges(engine) {
    const Gate& gate = engine.gate;
    gate.points(x, centres_);
    radii_ = gate.radii(r, x, centres_.shape, allow_negative);
    p_ = gate.norm(p), mask_ = gate.mask(mask), workers_ = gate.workers(workers);
  }

  const Dimensions& shape() const override { return centres_.shape; }

  void search(Reach reach, Callback<void(const Passes&)> attempt) const override try {
    const Region region = {Region::kBall, radii_.values(), radii_.stride(), 0};
    reach.within(region.radii, region.radius_stride, p_);
    const auto plan = Engine::Plan(Coordinates::kSearched, workers_)
                          .from(centres_.numbers.rows, centres_.numbers.rows)
                          .reaching(reach)
                          .under(mask_.mask);
    engine_.search(plan, [&](Reading& reading, const Forest& forest) {
      Queries queries = Queries::of_points(forest, centres_.numbers, Queries::kCopied);
      attempt(Passes(engine_, reading, forest, queries, region, p_, workers_));
    });
  } catch (const BadRow& bad) {
    engine_.gate.refuse("refuse_point", centres_.source, bad.row);
  }

 private:
  GivenPoints centres_;
  GivenRadii radii_;
  GivenMask mask_;
  double p_;
  int workers_;
};

class Boxes : public Ranges {
 public:
  Boxes(const Engine& engine, Handle lo, Handle hi, Handle mask, Handle workers) : Ranges(engine) {
    engine.gate.corners(lo, hi, lows_, highs_);
    mask_ = engine.gate.mask(mask), workers_ = engine.gate.workers(workers);
  }

  const Dimensions& shape() const override { return lows_.shape; }

  void search(Reach reach, Callback<void(const Passes&)> attempt) const override try {
    const auto plan = Engine::Plan(Coordinates::kOwn, workers_)
                          .from(lows_.numbers.rows, lows_.numbers.rows)
                          .reaching(reach)
                          .under(mask_.mask);
    engine_.search(plan, [&](Reading& reading, const Forest& forest) {
      Queries queries = Queries::of_boxes(forest, lows_.numbers, highs_.numbers);
      const Region region = {Region::kBox, nullptr, 0, queries.pieces()};
      attempt(Passes(engine_, reading, forest, queries, region, 2, workers_));
    });
  } catch (const BadRow& bad) {
    engine_.gate.refuse("refuse_box", lows_.source, highs_.source, bad.row);
  }

 private:
  GivenPoints lows_, highs_;
  GivenMask mask_;
  int workers_;
};

nb::object count_in_balls(const Engine& engine, Handle x, Handle r, Handle p, Handle mask,
                          Handle workers) {
  return Balls(engine, x, r, p, mask, workers, false).count();
}

nb::object hits_in_balls(const Engine& engine, Handle x, Handle r, Handle p, Handle mask,
                         Handle workers, Handle sort, Handle return_points) {
  const Wanted wanted = {Listing::kRow, true, extra_for(return_points), is_true(sort), 0};
  return Balls(engine, x, r, p, mask, workers, false)
      .list(wanted, columns_for(return_points))
      .as_hits();
}

nb::object count_in_boxes(const Engine& engine, Handle lo, Handle hi, Handle mask, Handle workers) {
  return Boxes(engine, lo, hi, mask, workers).count();
}

nb::object hits_in_boxes(const Engine& engine, Handle lo, Handle hi, Handle mask, Handle workers,
                         Handle sort, Handle return_points) {
  const Wanted wanted = {Listing::kRow, false, extra_for(return_points), is_true(sort), 0};
  return Boxes(engine, lo, hi, mask, workers).list(wanted, columns_for(return_points)).as_hits();
}

// scipy's query_ball_point.
nb::object lists_in_balls(const Engine& engine, Handle x, Handle r, Handle p, Handle eps,
                          Handle workers, Handle return_sorted, Handle return_length, Handle mask) {
  engine.gate.eps(eps);
  const Balls balls(engine, x, r, p, mask, workers, true);
  if (is_true(return_length)) return balls.count();
  const bool sorted = return_sorted.is_none() || is_true(return_sorted);
  const Listed found = balls.list({Listing::kRow, false, Extra::kNothing, sorted, kListedBytes});
  Collecting collecting;
  if (!balls.shape().count()) return found.list_for(0, collecting);
  const NewArray<PyObject*> lists(balls.shape());
  const size_t count = PyArray_MultiplyList(balls.shape().sizes(), balls.shape().count());
  for (size_t i = 0; i < count; ++i) {
    Py_XSETREF(lists.data[i], found.list_for(i, collecting).release().ptr());
  }
  return lists.object;
}

}  // namespace

void bind_ranges(nb::handle engine) {
  define<count_in_balls>(engine, "count_in_balls");
  define<hits_in_balls>(engine, "hits_in_balls");
  define<lists_in_balls>(engine, "lists_in_balls");
  define<count_in_boxes>(engine, "count_in_boxes");
  define<hits_in_boxes>(engine, "hits_in_boxes");
}

}  // namespace kd
