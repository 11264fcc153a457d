// Runs of texts in Arrow's shape, which is bytes and the offsets between them.
#pragma once

#include <string_view>
#include <vector>

#include "base/blocks.hpp"

namespace kd {

// The offsets need not be trusted, nor start at 0.
struct Texts {
  const char* bytes;
  size_t size;
  const i64* offsets;  // one more than there are texts
  size_t count;

  KD_INLINE std::string_view operator[](size_t i) const {
    const u64 stop = std::min<u64>(read_once(offsets + i + 1), size);
    const u64 start = std::min<u64>(read_once(offsets + i), stop);
    return {bytes + start, stop - start};
  }

  bool are_utf8() const;
};

// Numbers distinct texts from 0, in the order that they first come.
class TextCodes {
 public:
  static constexpr i64 kAbsent = -1;

  i64 find(std::string_view text) const { return i64{slots_[slot_of(text)]} - 1; }
  i64 add(std::string_view text);
  Texts labels() const { return {bytes_.data(), bytes_.size(), ends_.data(), ends_.size() - 1}; }

 private:
  size_t slot_of(std::string_view text) const;

  std::string bytes_;
  std::vector<i64> ends_{0};
  std::vector<u32> slots_ = std::vector<u32>(16);  // each is a code plus 1, or 0
};

// Whether it is a decimal of so many digits, in the one form that formats/columns.md allows.
bool is_decimal(std::string_view text, size_t precision, size_t scale);

// Orders two decimals of one scale, such as -0.50 and 12.00, as `compare` orders texts.
int compare_decimals(std::string_view a, std::string_view b);

// Writes 1 for each text that is the wanted one, and else 0. It may read 8 bytes past the last.
void flag_equal(Texts texts, std::string_view wanted, i64* out);

}  // namespace kd
