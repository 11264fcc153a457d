// The cells of delimited text, and the numbers in them. Whatever is in doubt is left to Python.
#include <charconv>
#include <cmath>

#include "base/iso_time.hpp"
#include "bind/texts.hpp"

namespace kd {
namespace {

// Splits UTF-8 into fields, as Python's csv module does with `skipinitialspace`.
class Splitter {
 public:
  Splitter(std::string_view text, char delimiter, bool quotes)
      : at_(text.data()),
        end_(at_ + text.size()),
        delimiter_(delimiter),
        other_(delimiter == ' ' ? '\t' : delimiter),
        quotes_(quotes) {}

  bool is_done() const { return at_ == end_; }

  // Reads a field without its quotes or padding. False if its quoting is anything but plain.
  KD_INLINE bool read(std::string_view& field) {
    const char* start = at_;
    skip_padding();
    if (quotes_ && at_ != end_ && *at_ == '"') {
      return at_ == start && delimiter_ != ' ' && read_quoted(field);
    }
    start = at_;
    const char* stop = at_ = find(delimiter_, other_);
    while (stop != start && stop[-1] == ' ') --stop;
    field = {start, size_t(stop - start)};
    return true;
  }

  KD_INLINE bool pass_delimiter() {
    if (delimiter_ != ' ') return pass(delimiter_);
    skip_padding();
    return at_ != end_ && *at_ != '\n' && *at_ != '\r';
  }

  KD_INLINE bool pass_line_end() {
    if (delimiter_ == ' ') skip_padding();
    const bool has_return = pass('\r');
    return pass('\n') || has_return || at_ == end_;
  }

 private:
  KD_INLINE bool pass(char byte) { return at_ != end_ && *at_ == byte && ++at_; }

  KD_INLINE void skip_padding() {
    while (pass(' ') || (delimiter_ == ' ' && pass('\t'))) continue;
  }

  // Finds the next of two bytes or a line's end, looking at eight bytes at a time.
  KD_INLINE const char* find(char one, char other) const {
    constexpr u64 kOnes = 0x0101010101010101;
    const char* at = at_;
    for (u64 word; end_ - at >= 8; at += 8) {
      std::memcpy(&word, at, 8);
      const auto equal = [word](u8 x) {
        return ((word ^ kOnes * x) - kOnes) & ~(word ^ kOnes * x);
      };
      const u64 found = (equal(one) | equal(other) | equal('\n') | equal('\r')) & kOnes << 7;
      if (found) return at + __builtin_ctzll(found) / 8;
    }
    while (at != end_ && *at != one && *at != other && *at != '\n' && *at != '\r') ++at;
    return at;
  }

  bool read_quoted(std::string_view& field) {
    unescaped_.clear();
    for (const char* start = ++at_;; start = at_) {
      at_ = find('"', '"');
      field = {start, size_t(at_ - start)};
      if (!pass('"')) return false;
      if (!pass('"')) break;
      unescaped_.append(field) += '"';
    }
    if (!unescaped_.empty()) field = unescaped_.append(field);
    return true;
  }

  const char *at_, *const end_;
  const char delimiter_, other_;
  const bool quotes_;
  std::string unescaped_;
};

// The bytes, missing flags and offsets of the wanted columns, by their numbers. None unless every
// line has `fields` fields, of which those past `width` are empty.
nb::object split_cells(nb::bytes text, int delimiter, bool quotes, size_t width, size_t fields,
                       nb::list wanted) {
  struct Column {
    GrowingBytes bytes;
    std::vector<i64> offsets{0};
  };
  std::vector<std::unique_ptr<Column>> columns(fields);
  require(fields > 0);
  for (nb::handle place : wanted) columns.at(nb::cast<size_t>(place)) = std::make_unique<Column>();
  for (Splitter splitter({text.c_str(), text.size()}, delimiter, quotes); !splitter.is_done();) {
    for (size_t i = 0; i < fields; ++i) {
      std::string_view field;
      if ((i && !splitter.pass_delimiter()) || !splitter.read(field)) return nb::none();
      if (i >= width && !field.empty()) return nb::none();
      if (Column* column = columns[i].get()) {
        column->bytes.append(field);
        column->offsets.push_back(column->bytes.size());
      }
    }
    if (!splitter.pass_line_end()) return nb::none();
  }
  nb::dict found;
  for (size_t i = 0; i < fields; ++i) {
    if (!columns[i]) continue;
    found[nb::int_(i)] =
        nb::make_tuple(columns[i]->bytes.release(), nb::none(), offsets_array(columns[i]->offsets));
  }
  return found;
}

// An integer may end in ".0", as pandas writes those of a column with gaps.
bool read_number(std::string_view text, i64& value) {
  const char* end = text.data() + text.size();
  auto [at, error] = std::from_chars(text.data(), end, value);
  if (at != end && *at == '.') at = std::find_if(at + 1, end, [](char x) { return x != '0'; });
  return error == std::errc() && at == end;
}

// From 2^53 on, an integer may have been rounded.
bool read_number(std::string_view text, double& value) {
#if defined(__cpp_lib_to_chars)
  const auto [at, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_read = error == std::errc() && at == text.data() + text.size();
#else  // libc++ reads only integers
  const std::string ended(text);
  char* at;
  value = PyOS_string_to_double(ended.c_str(), &at, nullptr);
  const bool is_read = !PyErr_Occurred() && at == ended.c_str() + ended.size();
  PyErr_Clear();
#endif
  return is_read && std::abs(value) < 0x1p53;
}

// The numbers that read(text, number) finds, and flags for the texts that it declines, which give
// 0.
template <class Number, class Read>
nb::tuple read_each(nb::handle bytes, nb::handle offsets, Read read) {
  const Texts texts = texts_in(bytes, offsets);
  const NewArray<Number> numbers(texts.count);
  const NewArray<bool> others(texts.count);
  for (size_t i = 0; i < texts.count; ++i) {
    others.data[i] = !read(texts[i], numbers.data[i]);
    if (others.data[i]) numbers.data[i] = 0;
  }
  return nb::make_tuple(numbers.object, others.object);
}

template <class Number>
nb::tuple plain_numbers(nb::handle bytes, nb::handle offsets) {
  return read_each<Number>(bytes, offsets, [](std::string_view text, Number& number) {
    if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
    return read_number(text, number);
  });
}

// Times as whole ticks of so many nanoseconds. They must all have offsets, or all lack them.
nb::tuple plain_times(nb::handle bytes, nb::handle offsets, i64 tick, bool have_offsets) {
  constexpr i64 kSecond = 1'000'000'000;
  require(tick > 0);
  return read_each<i64>(bytes, offsets, [=](std::string_view text, i64& ticks) {
    const std::optional<IsoTime> time = read_iso_time(text);
    if (!time || time->has_offset != have_offsets) return false;
    const __int128 nanoseconds = __int128{time->seconds} * kSecond + time->nanoseconds;
    ticks = nanoseconds / tick;
    return __int128{ticks} * tick == nanoseconds && ticks != std::numeric_limits<i64>::min();
  });
}

}  // namespace

void bind_cells(nb::module_& module) {
  module.def("split_cells", split_cells);
  module.def("plain_integers", plain_numbers<i64>);
  module.def("plain_floats", plain_numbers<double>);
  module.def("plain_times", plain_times);
}

}  // namespace kd
