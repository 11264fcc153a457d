// Maps, their watches, and checked reads of their bytes.

#include <cerrno>
#include <system_error>

#include "base/rising.hpp"
#include "bind/values.hpp"

namespace kd {
namespace {

using namespace nb::literals;

class PythonOrigin : public Origin {
 public:
  // `fetch` takes a list of (file, first block, end block), where `file` is that of each origin.
  PythonOrigin(nb::object file, nb::object fetch, nb::bytes start)
      : file_(std::move(file)), fetch_(std::move(fetch)), start_(start.size() / 8 + 1) {
    std::memcpy(start_.data(), start.c_str(), start.size());
    preview = {reinterpret_cast<const char*>(start_.data()), start.size()};
  }

  void fetch(const std::vector<BlockRange>& ranges) const override {
    const auto call = [&]() -> PyObject* {
      const nb::object list = nb::steal(PyList_New(ranges.size()));
      for (size_t i = 0; list && i < ranges.size(); ++i) {
        const auto& [blocks, first, end] = ranges[i];
        PyObject* file = static_cast<const PythonOrigin*>(blocks->origin)->file_.ptr();
        PyObject* item = Py_BuildValue("OLL", file, (long long)first, (long long)end);
        if (!item) return nullptr;
        PyList_SET_ITEM(list.ptr(), i, item);
      }
      return list ? PyObject_CallOneArg(fetch_.ptr(), list.ptr()) : nullptr;
    };
    with_result(call, [](nb::handle) {});
  }

  nb::object file() const { return file_; }

 private:
  const nb::object file_, fetch_;
  std::vector<u64> start_;  // aligned for boxes
};

nb::object array_over(nb::pointer_and_handle<Map> map) {
  const size_t size = map.p->size();
  using nb::ndarray, nb::numpy;
  if (map.p->writable()) return ndarray<numpy, u8>(map.p->data(), {size}, map.h).cast();
  return ndarray<numpy, const u8>(map.p->data(), {size}, map.h).cast();
}

// These may wait for the disk.
void advise(const Map& map, os::Advice advice) {
  run_job(1, [&](Job&) {
    if (const int error = os::advise(map.data(), map.size(), advice))
      throw std::system_error(error, std::generic_category());
  });
}

void write_back(const Map& map, size_t start, size_t size) {
  require(start + size <= map.size());
  run_job(1, [&](Job&) { os::write_back(map.data() + start, size); });
}

void make_watch(Watch* watch, const Map& map, int descriptor, nb::bytes path, std::string name,
                bool is_being_filled) {
  new (watch) Watch(map, descriptor, {path.c_str(), path.size()}, std::move(name), is_being_filled);
}

nb::bytes start_watch(Watch& watch, size_t bytes) {
  guard_maps();
  const std::string& prefix = watch.start(bytes);
  return nb::bytes(prefix.data(), prefix.size());
}

void make_body(Body* body, Span<const u8> bytes, Span<const u32> checksums, u32 key,
               std::string name, size_t file_offset, Watch* watch, const PythonOrigin* origin) {
  require(!origin || (watch && checksums.is_valid()));
  const u32* sums = sized(checksums, (bytes.size() + kBlockBytes - 1) / kBlockBytes);
  new (body)
      Body(bytes.data(), bytes.size(), sums, key, std::move(name), file_offset, watch, origin);
}

// Checks ranges of the body and, given `out`, copies them there one after another.
void read_ranges(const Body& body, Span<const i64> starts, Span<const i64> stops, Span<u8> out) {
  require(starts.size() == stops.size());
  const size_t count = starts.size(), room = out.is_valid() ? out.size() : 0;
  const i64 body_bytes = body.size();
  const u8* bytes = body.data();
  const auto read = [&](Job& job) {
    constexpr i64 kStep = 1 << 16;
    constexpr size_t kAhead = 32;  // enough for the cache misses of scattered items to overlap
    Pacer pacer(job);
    for (size_t i = 0, copied = 0; i < count; ++i) {
      const i64 start = starts.data()[i], stop = stops.data()[i];
      require(start >= 0 && stop <= body_bytes);
      if (i + kAhead < count) __builtin_prefetch(bytes + starts.data()[i + kAhead]);
      for (i64 at = start; at < stop; at += kStep) {
        const size_t size = std::min(kStep, stop - at);
        pacer.step();
        body.check(bytes + at, size);
        if (!room) continue;
        require(copied + size <= room);
        std::memcpy(out.data() + copied, bytes + at, size);
        copied += size;
      }
    }
  };
  Reading::of(body, read, [&](FetchList& list) {
    for (size_t i = 0; i < count; ++i) {
      const i64 start = starts.data()[i], stop = stops.data()[i];
      if (0 <= start && start < stop && stop <= body_bytes)
        list.want(body, bytes + start, stop - start);
    }
  });
}

// `out` gets the keys and then their places.
void floors(const Body& body, Span<const u8> key_bytes, size_t width, Span<const i64> wanted,
            Span<i64> out) {
  const Integers keys = integers_in(body, key_bytes, width);
  i64* found = sized(out, 2 * wanted.size());
  Reading::of(body, [&](Job& job) {
    find_floors(keys, nullptr, wanted.data(), wanted.size(), found, found + wanted.size(), job);
  });
}

bool any_spoiled(nb::list watches) {
  guard_maps();
  for (nb::handle watch : watches) {
    if (nb::cast<Watch&>(watch).is_spoiled()) return true;
  }
  return false;
}

void ensure_unchanged(const Body& body) {
  if (!body.watch) return;
  guard_maps();
  body.watch->look(body);
}

}  // namespace

void bind_storage(nb::module_& module) {
  nb::class_<Map>(module, "Map")
      .def(nb::init<int, size_t, bool>(), "descriptor"_a, "size"_a, "writable"_a)
      .def("__len__", &Map::size)
      .def("array", array_over)
      .def("faulted", &Map::faulted)
      .def("set_readahead", &Map::set_readahead)
      .def("prefer_huge_pages", [](const Map& map) { advise(map, os::Advice::kHugePages); })
      .def("drop_pages", [](const Map& map) { advise(map, os::Advice::kDontNeed); })
      .def("write_back", write_back);
  nb::class_<Watch>(module, "Watch")
      .def("__init__", make_watch, "map"_a, "descriptor"_a, "path"_a, "name"_a,
           "is_being_filled"_a = false, nb::keep_alive<1, 2>())
      .def("start", start_watch)
      .def("fail_if_written", &Watch::fail_if_written);
  module.def("any_spoiled", any_spoiled);
  module.def("is_abandoned", Job::is_abandoned);
  nb::class_<PythonOrigin>(module, "Origin")
      .def(nb::init<nb::object, nb::object, nb::bytes>(), "file"_a, "fetch"_a, "start"_a)
      .def_prop_ro("file", &PythonOrigin::file);
  nb::class_<Body>(module, "Body")
      .def("__init__", make_body, exact("body"), exact_or_none("checksums"), "key"_a, "name"_a,
           "file_offset"_a, "watch"_a.none(), "origin"_a.none() = nb::none(),
           nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 7>(),
           nb::keep_alive<1, 8>())
      .def("ensure_unchanged", ensure_unchanged)
      .def("forget", [](const Body& body) { body.forget(); })
      .def("begin_bulk", &Body::begin_bulk)
      .def("end_bulk", &Body::end_bulk)
      .def("read", read_ranges, exact("starts"), exact("stops"), exact_or_none("out"))
      .def("floors", floors, exact("keys"), "width"_a, exact("wanted"), exact("out"));
}

}  // namespace kd
