// A query's arguments. One that is a plain number, list or array is read where it lies. Any other
// goes to the gate in Python, which makes it plain or raises the error that says why it cannot.
#pragma once

#include <vector>

#include "bind/arrays.hpp"
#include "search/given.hpp"
#include "tree/columns.hpp"

namespace kd {

struct GivenPoints {
  nb::object source;
  Numbers numbers;
  Dimensions shape;       // of the rows
  Buffer<double> listed;  // the numbers, if they came in lists
  bool lists_float32 = false;

  // Those of an array or of lists; with an `m` of 0, of any width.
  bool read(nb::handle given, size_t m);
};

struct GivenRanks {
  u64 columns;
  std::vector<i64> listed;  // empty for a count
};

struct GivenRadii {
  double only;
  std::vector<double> each;

  const double* values() const { return each.empty() ? &only : each.data(); }
  size_t stride() const { return !each.empty(); }
};

struct GivenMask {
  nb::object source;
  Mask mask;
};

template <class... Arguments>
nb::object call_method(nb::handle owner, const char* method, Arguments&&... arguments) {
  const nb::object bound = owner.attr(method);
  const nb::tuple given = nb::make_tuple(std::forward<Arguments>(arguments)...);
  PyObject* answer;
  or_park_at_shutdown([&] { answer = PyObject_CallObject(bound.ptr(), given.ptr()); });
  return checked(answer);
}

class Gate {
 public:
  Gate(nb::object gate, const Geometry& geometry, u64 n)
      : gate_(std::move(gate)), m_(geometry.m), on_sphere_(geometry.sphere_radius), n_(n) {}

  void points(nb::handle x, GivenPoints& out) const;
  void corners(nb::handle lo, nb::handle hi, GivenPoints& lows, GivenPoints& highs) const;
  GivenRanks ranks(nb::handle k) const;
  double norm(nb::handle p) const;
  double eps(nb::handle eps) const;
  double distance(nb::handle value, const char* name) const;
  GivenRadii radii(nb::handle r, nb::handle x, const Dimensions& shape, bool allow_negative) const;
  GivenMask mask(nb::handle mask) const;
  int workers(nb::handle workers) const;

  // Smaller results are allocated without asking how much memory is free.
  static constexpr int kSmallResultBytes = 64 << 20;
  static bool is_large(double bytes) { return bytes > kSmallResultBytes; }

  template <class... Arguments>
  nb::object ask(const char* method, Arguments&&... arguments) const {
    return call_method(gate_, method, std::forward<Arguments>(arguments)...);
  }

  // Has the gate find the fault in a row again, and raise.
  template <class... Arguments>
  [[noreturn]] void refuse(const char* method, Arguments&&... arguments) const {
    ask(method, std::forward<Arguments>(arguments)...);
    fail_changed_arguments();
  }

  [[noreturn]] static void fail_changed_arguments() {
    throw std::invalid_argument("the queries or the mask changed while they were being searched");
  }

  const nb::object& object() const { return gate_; }

 private:
  const nb::object gate_;
  const size_t m_;
  const bool on_sphere_;
  const u64 n_;
};

inline bool is_true(nb::handle value) {
  const int truth = PyObject_IsTrue(value.ptr());
  if (truth < 0) throw nb::python_error();
  return truth;
}

// What a search gives for each row that it finds, besides its number and distance.
enum class Extra { kNothing, kPoint, kPlace };

// As `return_points`, it asks for places instead, and says which columns will be read at them.
struct Places {
  static inline PyObject* type;

  nb::tuple fields;  // which keep the columns alive
  std::vector<const Shelf<Column>*> columns;
};

inline const Places* places_asked(nb::handle return_points) {
  return return_points.type().ptr() == Places::type ? nb::inst_ptr<Places>(return_points) : nullptr;
}

inline Extra extra_for(nb::handle return_points) {
  if (places_asked(return_points)) return Extra::kPlace;
  return is_true(return_points) ? Extra::kPoint : Extra::kNothing;
}

inline int words_of(Extra extra, int m) {
  return extra == Extra::kPoint ? m : extra == Extra::kPlace;
}

// The items of a C-ordered array of float64 that Python has made.
std::pair<const double*, size_t> doubles_in(nb::handle array);

}  // namespace kd
