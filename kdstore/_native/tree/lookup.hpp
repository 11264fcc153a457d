// A list of values, by which any value gets an integer: its *place*. Texts and sets are then tested
// as numbers are. The place of the value at i is 2 * i + 1, and that of any other is even.
#pragma once

#include "base/texts.hpp"
#include "tree/sort_keys.hpp"

namespace kd {

class Lookup {
 public:
  // Of numbers, by their keys. The place of any other is 0.
  Lookup(const i64* keys, size_t count);

  // Of the distinct ones among some texts. With `sorts`, it puts them in order, and places rise
  // with texts. Otherwise they keep their order, and the place of any other is 0.
  Lookup(Texts texts, ValueKind kind, bool sorts);

  const bool is_of_texts;

  i64 place_of(std::string_view text) const;
  void replace_with_places(i64* keys, size_t count) const;
  void write_places(Texts texts, i64* places) const;  // it may read 8 bytes past the last text

  // Turns the least and greatest keys of some values into bounds on their places.
  void bound_places(i64& least, i64& greatest) const;

 private:
  bool is_before(std::string_view a, std::string_view b) const;

  const ValueKind kind_ = ValueKind::kSigned;
  const bool sorts_ = false;
  std::vector<i64> keys_;     // rising
  std::vector<u32> numbers_;  // of those in the list of numbers; or of the texts, in their order
  TextCodes texts_;
};

}  // namespace kd
