#include "bind/storage.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

namespace kd {
namespace {

using namespace nb::literals;

nb::object array_over(nb::pointer_and_handle<Map> map) {
  const size_t size = map.p->size();
  using nb::ndarray, nb::numpy;
  if (map.p->writable()) return ndarray<numpy, u8>(map.p->data(), {size}, map.h).cast();
  return ndarray<numpy, const u8>(map.p->data(), {size}, map.h).cast();
}

// Runs a system call that may wait for the disk.
template <class Call>
void call_system(Call call) {
  run_job(1, [&](Job&) {
    if (call()) throw std::system_error(errno, std::generic_category());
  });
}

void advise(const Map& map, int advice) {
  call_system([&] { return madvise(map.data(), map.size(), advice); });
}

void write_back(const Map& map, size_t start, size_t size) {
  require(start + size <= map.size());
  call_system([&] { return msync(map.data() + start, size, MS_SYNC); });
}

void make_watch(Watch* watch, const Map& map, int descriptor, nb::bytes path, std::string name,
                nb::bytes prefix, nb::bytes suffix) {
  require(prefix.size() <= map.size() && suffix.size() <= map.size());
  const auto text = [](const nb::bytes& bytes) { return std::string(bytes.c_str(), bytes.size()); };
  new (watch) Watch(map, descriptor, text(path), name, text(prefix), text(suffix));
}

// Checks ranges of the body and, given `out`, copies them there one after another.
void read_ranges(const Body& body, Span<const i64> starts, Span<const i64> stops, Span<u8> out) {
  require(starts.size() == stops.size());
  const size_t count = starts.size(), room = out.is_valid() ? out.size() : 0;
  const i64 body_bytes = body.bytes.size();
  const u8* bytes = body.bytes.data();
  read_job(body, 1, [&](Job& job) {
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
        body.blocks.check(bytes + at, size);
        if (!room) continue;
        require(copied + size <= room);
        std::memcpy(out.data() + copied, bytes + at, size);
        copied += size;
      }
    }
  });
}

void ensure_unchanged(const Body& body) {
  if (!body.watch) return;
  guard_maps();
  body.watch->look(body.blocks);
}

void check_every_block(const Body& body) {
  run_job(1, [&](Job& job) {
    job.for_each_slice(body.bytes.size(), 1 << 24, [&](size_t begin, size_t end) {
      body.blocks.check(body.bytes.data() + begin, end - begin);
    });
  });
}

struct Disturbed {};

}  // namespace

// A new stamp may mean a write or only a touch. The work starts again once, with every block
// unchecked. If that is disturbed too, as by touches without end, the whole file must prove intact.
void read_job(const Body& first, const Body& second, int workers,
              const std::function<void(Job&)>& work) {
  for (const bool last_try : {false, true}) {
    const i64 first_stamp = first.stamp(), second_stamp = second.stamp();
    const auto steady = [&] {
      const bool first_steady = first.still(first_stamp);
      return (&second == &first || second.still(second_stamp)) && first_steady;
    };
    try {
      // Zeros in place of a tree cannot be pruned, so a long search must not wait for its end.
      run_job(workers, std::cref(work), [&steady, last_try](size_t) {
        if (!steady() && !last_try) throw Disturbed{};
      });
      if (steady()) return;
      if (last_try) check_every_block(first), check_every_block(second), steady();
    } catch (const Disturbed&) {
    } catch (const Damage&) {
      if (steady() || last_try) throw;
    }
  }
}

void bind_storage(nb::module_& module) {
  nb::class_<Map>(module, "Map")
      .def(nb::init<int, size_t, bool>(), "descriptor"_a, "size"_a, "writable"_a)
      .def("__len__", &Map::size)
      .def("array", array_over)
      .def("faulted", &Map::faulted)
      .def("advise", advise)
      .def("write_back", write_back);
  nb::class_<Watch>(module, "Watch").def("__init__", make_watch, nb::keep_alive<1, 2>());
  nb::class_<Body>(module, "Body")
      .def(nb::init<Span<const u8>, Span<const u32>, u32, std::string, size_t, Watch*>(),
           exact("body"), exact("checksums"), "key"_a, "name"_a, "file_offset"_a, "watch"_a.none(),
           nb::keep_alive<1, 7>())
      .def("ensure_unchanged", ensure_unchanged)
      .def("forget", [](const Body& body) { body.blocks.forget(); })
      .def("set_scattered", [](Body& body, bool scattered) { body.blocks.scattered = scattered; })
      .def("read", read_ranges, exact("starts"), exact("stops"), exact_or_none("out"));
}

}  // namespace kd
