// A snapshot as Python holds it. Each query is one call here, from arguments to finished result.
#pragma once

#include <utility>

#include "bind/arguments.hpp"
#include "bind/filters.hpp"
#include "bind/reading.hpp"
#include "search/nearest.hpp"
#include "search/prefetch.hpp"

namespace kd {

inline const Columns* columns_for(nb::handle return_points) {
  const Places* places = places_asked(return_points);
  return places ? &places->columns : nullptr;
}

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

  // What a filter leaves of another. Its calls' queries have the operands from `first_query` on.
  struct Screening {
    const GivenFilter* filter;
    u64 first_query;
    bool may_give_up;  // by throwing CostlyFilter, if it varies
  };
  Engine(const Engine& whole, nb::object owner, Screening screening)
      : owner(std::move(owner)),
        snapshot(whole.snapshot),
        gate(whole.gate),
        name(whole.name),
        is_in_files(whole.is_in_files),
        screening(screening),
        effort(whole.effort) {}

  struct Plan {
    Plan(Coordinates coordinates, int workers) : coordinates(coordinates), workers(workers) {}

    // Only such a call can be filtered. Its queries' operands lie on so many lines.
    Plan& from(size_t own_queries, u64 own_lines) {
      return queries = own_queries, lines = own_lines, *this;
    }
    Plan& reaching(const Reach& own) { return reach = own, *this; }
    Plan& beside(const Engine& read_too) { return other = &read_too, *this; }
    Plan& under(Mask hiding, double least_lookups = 0) {
      return mask = hiding, least_mask_lookups = least_lookups, *this;
    }

    Coordinates coordinates;
    int workers;
    double queries = kInfinity;
    std::optional<u64> lines;
    const Engine* other = nullptr;
    Mask mask;
    double least_mask_lookups = 0;
    Reach reach;
  };

  // Calls attempt(reading, forest) until it has searched steady files in the right way.
  void search(const Plan& plan, Callback<void(Reading&, const Forest&)> attempt) const;

  Space space(const Forest& forest, double p, bool has_extreme_queries) const {
    const Geometry& geometry = snapshot->geometry;
    return {p, geometry.periods.empty() ? nullptr : geometry.periods.data(), geometry.sphere_radius,
            has_extreme_queries || forest.is_extreme()};
  }

  const nb::object owner;
  const std::shared_ptr<const Snapshot> snapshot;
  const Gate gate;
  const nb::str name;
  const bool is_in_files;
  const Screening screening = {};
  Effort own_effort;
  Effort& effort = own_effort;
};

template <class... Arguments>
constexpr size_t count_arguments(nb::object (*)(const Engine&, Arguments...)) {
  return sizeof...(Arguments);
}

template <auto Method, size_t... Places>
void define(nb::handle type, const char* name, std::index_sequence<Places...>) {
  const auto call = +[](PyObject* self, PyObject* const* given, Py_ssize_t count) -> PyObject* {
    try {
      require(count == sizeof...(Places) && nb::inst_ready(self));
      return Method(*nb::inst_ptr<Engine>(self), given[Places]...).release().ptr();
    } catch (...) {
      set_python_error(std::current_exception(), nullptr);
      return nullptr;
    }
  };
  static PyMethodDef method = {name, PyCFunction(bit_cast<void (*)()>(call)), METH_FASTCALL,
                               nullptr};
  type.attr(name) =
      checked(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &method));
}

// A method that takes any objects, by position. Python calls it directly, as nanobind's matching of
// arguments would show in a small query.
template <auto Method>
void define(nb::handle type, const char* name) {
  define<Method>(type, name, std::make_index_sequence<count_arguments(Method)>());
}

void bind_nearest(nb::handle engine);
void bind_ranges(nb::handle engine);
void bind_neighbourhoods(nb::handle engine);
void bind_pairs(nb::handle engine);

}  // namespace kd
