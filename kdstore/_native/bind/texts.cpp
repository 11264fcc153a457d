#include "bind/texts.hpp"

#include <cmath>
#include <numeric>

namespace kd {
namespace {

constexpr size_t kBetweenSignals = 1 << 16;

void hear_ctrl_c(size_t step) {
  if (step % kBetweenSignals == kBetweenSignals - 1 && PyErr_CheckSignals())
    throw nb::python_error();
}

// The bytes, missing flags and offsets of a list's items, as far as `most_bytes` goes.
// Any item that is neither text nor bytes is missing.
nb::tuple encode_texts(nb::list items, size_t most_bytes) {
  GrowingBytes bytes;
  std::vector<i64> offsets{0};
  std::vector<u8> missing;
  for (size_t i = 0; i < items.size() && bytes.size() < most_bytes; ++i) {
    hear_ctrl_c(i);
    nb::object item = items[i];
    if (PyUnicode_Check(item.ptr()) && PyUnicode_IS_COMPACT_ASCII(item.ptr())) {
      const auto* first = static_cast<const char*>(PyUnicode_DATA(item.ptr()));
      bytes.append({first, size_t(PyUnicode_GET_LENGTH(item.ptr()))});
      missing.push_back(false);
    } else {
      // Not PyUnicode_AsUTF8, which would leave a copy in the caller's string.
      if (PyUnicode_Check(item.ptr())) item = checked(PyUnicode_AsUTF8String(item.ptr()));
      missing.push_back(!PyBytes_Check(item.ptr()));
      if (!missing.back())
        bytes.append({PyBytes_AS_STRING(item.ptr()), size_t(PyBytes_GET_SIZE(item.ptr()))});
    }
    offsets.push_back(bytes.size());
  }
  return nb::make_tuple(bytes.release(), flags_if_any(missing), offsets_array(offsets));
}

// An array of strings or bytes, with None where one is missing.
nb::object decode_texts(nb::handle bytes, nb::handle missing, nb::handle offsets, bool as_bytes) {
  const Texts texts = texts_in(bytes, offsets);
  const u8* is_missing = flags_in(missing, texts.count);
  const NewArray<PyObject*> out(texts.count);
  // A text that came lately is shared, so that a column of few values takes little memory.
  constexpr size_t kRemembered = 1 << 14;
  std::vector<size_t> recent(texts.count > kRemembered / 16 ? kRemembered : 0);
  for (size_t i = 0; i < texts.count; ++i) {
    hear_ctrl_c(i);
    const std::string_view text = texts[i];
    PyObject* item = is_missing && is_missing[i] ? Py_None : nullptr;
    if (!item && !recent.empty()) {
      const size_t slot = std::hash<std::string_view>()(text) % kRemembered;
      const size_t after = std::exchange(recent[slot], i + 1);
      if (after && texts[after - 1] == text) item = out.data[after - 1];
    }
    const auto make = as_bytes ? PyBytes_FromStringAndSize : PyUnicode_FromStringAndSize;
    item = item ? Py_NewRef(item) : checked(make(text.data(), text.size())).release().ptr();
    Py_XSETREF(out.data[i], item);
  }
  return out.object;
}

// The bytes and offsets of the texts at some places.
nb::tuple take_texts(nb::handle bytes, nb::handle offsets, Span<const i64> places, int workers) {
  constexpr size_t kSlice = 1 << 14;
  const Texts texts = texts_in(bytes, offsets);
  const size_t count = places.size();
  const auto in_slices = [&](Callback<void(size_t, size_t)> work) {
    if (count <= kSlice) return work(0, count);
    run_job(workers, [&](Job& job) { job.for_each_slice(count, kSlice, work); });
  };
  const auto text_for = [&](size_t i) KD_INLINE_LAMBDA {
    const u64 place = read_once(places.data() + i);
    require(place < texts.count);
    return texts[place];
  };
  std::vector<i64> starts(count / kSlice + 2);  // of the slices' bytes
  in_slices([&](size_t first, size_t end) {
    i64 size = 0;
    for (size_t i = first; i < end; ++i) size += text_for(i).size();
    starts[first / kSlice + 1] = size;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const NewArray<u8> taken(starts.back());
  const NewArray<i64> ends(count + 1);
  ends.data[0] = 0;
  in_slices([&](size_t i, size_t end) {
    // A copy of one size has no branches to mispredict, and the next text overwrites its excess.
    constexpr i64 kShort = 32;
    i64 start = starts[i / kSlice];
    const i64 stop = starts[i / kSlice + 1];
    for (; i < end; ++i) {
      const std::string_view text = text_for(i);
      const i64 size = text.size();
      const i64 room = std::min<i64>(stop - start, texts.bytes + texts.size - text.data());
      if (size <= kShort && room >= kShort) {
        std::memcpy(taken.data + start, text.data(), kShort);
      } else {
        require(size <= room), std::copy_n(text.data(), size, taken.data + start);
      }
      ends.data[i + 1] = start += size;
    }
    require(start == stop);
  });
  return nb::make_tuple(taken.object, ends.object);
}

nb::object add_texts(TextCodes& codes, nb::handle bytes, nb::handle offsets) {
  const Texts texts = texts_in(bytes, offsets);
  require(codes.labels().count + texts.count < u64{1} << 32);
  const NewArray<i64> found(texts.count);
  for (size_t i = 0; i < texts.count; ++i) hear_ctrl_c(i), found.data[i] = codes.add(texts[i]);
  return found.object;
}

nb::tuple labels_of(const TextCodes& codes) {
  const Texts labels = codes.labels();
  GrowingBytes bytes;
  bytes.append({labels.bytes, labels.size});
  const std::vector<i64> ends(labels.offsets, labels.offsets + labels.count + 1);
  return nb::make_tuple(bytes.release(), nb::none(), offsets_array(ends));
}

}  // namespace

PyArrayObject* flat_array(nb::handle given, int type) {
  auto* array = reinterpret_cast<PyArrayObject*>(given.ptr());
  require(PyArray_Check(given.ptr()) && PyArray_NDIM(array) == 1 && PyArray_ISCARRAY_RO(array) &&
          PyArray_EquivTypenums(PyArray_TYPE(array), type));
  return array;
}

Texts texts_in(nb::handle bytes, nb::handle offsets) {
  PyArrayObject *text = flat_array(bytes, NPY_UINT8), *ends = flat_array(offsets, NPY_INT64);
  require(PyArray_DIM(ends, 0) > 0);
  return {PyArray_BYTES(text), size_t(PyArray_DIM(text, 0)),
          static_cast<const i64*>(PyArray_DATA(ends)), size_t(PyArray_DIM(ends, 0) - 1)};
}

const u8* flags_in(nb::handle flags, size_t count) {
  if (flags.is_none()) return nullptr;
  PyArrayObject* array = flat_array(flags, NPY_BOOL);
  require(size_t(PyArray_DIM(array, 0)) == count);
  return static_cast<const u8*>(PyArray_DATA(array));
}

nb::object flags_if_any(const std::vector<u8>& flags) {
  if (flags.empty() || !std::memchr(flags.data(), 1, flags.size())) return nb::none();
  const NewArray<bool> array(flags.size());
  std::memcpy(array.data, flags.data(), flags.size());
  return array.object;
}

nb::object offsets_array(const std::vector<i64>& offsets) {
  const NewArray<i64> array(offsets.size());
  std::copy(offsets.begin(), offsets.end(), array.data);
  return array.object;
}

void GrowingBytes::grow(size_t wanted) {
  room_ = std::max<size_t>(2 * wanted, 256);
  void* moved = std::realloc(bytes_.get(), room_);
  if (!moved) throw std::bad_alloc();
  bytes_.release(), bytes_.reset(static_cast<char*>(moved));
}

nb::object GrowingBytes::release() {
  npy_intp size = size_;
  constexpr size_t kCopiedBytes = 1 << 12;  // sooner than an owner for them is made
  if (size_ <= kCopiedBytes) {
    const nb::object array = checked(PyArray_SimpleNew(1, &size, NPY_UINT8));
    std::copy_n(data(), size_, PyArray_BYTES(reinterpret_cast<PyArrayObject*>(array.ptr())));
    return array;
  }
  const nb::object array = checked(PyArray_SimpleNewFromData(1, &size, NPY_UINT8, bytes_.get()));
  nb::capsule owner(bytes_.release(), [](void* bytes) noexcept { std::free(bytes); });
  PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr());
  return array;
}

void bind_texts(nb::module_& module) {
  module.def("encode_texts", encode_texts);
  module.def("decode_texts", decode_texts, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("take_texts", take_texts);
  module.def("are_utf8",
             [](nb::handle bytes, nb::handle ends) { return texts_in(bytes, ends).are_utf8(); });
  nb::class_<TextCodes>(module, "TextCodes")
      .def(nb::init<>())
      .def("add", add_texts)
      .def("labels", labels_of)
      .def("__len__", [](const TextCodes& codes) { return codes.labels().count; })
      .def_prop_ro("nbytes", [](const TextCodes& codes) { return codes.labels().size; });
}

}  // namespace kd
