// A snapshot as Python holds it. Each query is one call here, from arguments to finished result.
#pragma once

#include "bind/arguments.hpp"
#include "bind/reading.hpp"
#include "search/nearest.hpp"

namespace kd {

class Engine {
 public:
  // `owner` keeps alive whatever the snapshot borrows. `name` is for messages.
  Engine(std::unique_ptr<Snapshot> snapshot, nb::object owner, nb::object gate, nb::str name,
         bool is_in_files)
      : owner(std::move(owner)),
        snapshot(std::move(snapshot)),
        gate(std::move(gate), this->snapshot->geometry, this->snapshot->n),
        name(std::move(name)),
        is_in_files(is_in_files) {}

  struct Plan {
    Coordinates coordinates;
    int workers;
    Mask mask = {};
    double least_mask_lookups = 0;
    const Engine* other = nullptr;  // that is read too
  };

  // Calls attempt(reading, forest) until it has searched steady files in the right way.
  void search(const Plan& plan, Callback<void(Reading&, const Forest&)> attempt) const;

  Space space(const Forest& forest, double p, bool has_extreme_queries) const {
    const Geometry& geometry = snapshot->geometry;
    return {p, geometry.periods.empty() ? nullptr : geometry.periods.data(), geometry.sphere_radius,
            has_extreme_queries || forest.is_extreme()};
  }

  // About what it takes to give every segment live flags, and boxes of its own.
  double filter_bytes() const { return snapshot->live_count() * (1.0 + snapshot->geometry.dims()); }

  const nb::object owner;
  const std::unique_ptr<const Snapshot> snapshot;
  const Gate gate;
  const nb::str name;
  const bool is_in_files;
  mutable Effort effort;
};

// A method whose arguments go by position, and may be None.
template <class... Arguments>
void define(nb::class_<Engine>& engine, const char* name,
            nb::object (*method)(const Engine&, Arguments...)) {
  engine.def(name, method, (void(sizeof(Arguments)), nb::arg().none())...);
}

void bind_nearest(nb::class_<Engine>& engine);
void bind_ranges(nb::class_<Engine>& engine);
void bind_pair_counts(nb::class_<Engine>& engine);

}  // namespace kd
