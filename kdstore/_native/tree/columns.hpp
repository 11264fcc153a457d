// A file's values for its slots. formats/columns.md is the specification.
#pragma once

#include <string>

#include "base/body.hpp"
#include "base/grid.hpp"
#include "base/integers.hpp"
#include "base/texts.hpp"
#include "tree/summary.hpp"

namespace kd {

// What a slot has instead of a stored value.
enum Gap { kNoGap, kMissing, kUsualNaN };

// The bits of the NaN that arithmetic and parsers give.
inline u64 usual_nan(size_t width) { return width == 4 ? 0x7FC00000 : 0x7FF8000000000000; }

// Where gathered values go. `missing` starts as all ones, and is cleared for each that is found.
struct Gathered {
  u8* missing;
  u8* items;                // for numbers
  std::string_view* texts;  // or for text: checked, and still in the file
};

struct Column {
  const Body& body;
  std::string name;  // for messages
  u64 slots;
  ValueKind kind;
  size_t width;   // the bytes of each number or code; 0 if it has neither
  size_t length;  // the numbers in a slot
  Grid grid;
  Integers gaps, values, corrections;
  Integers offsets;  // of its texts, or of the labels that its codes stand for
  const char* text;
  size_t text_bytes;
  Integers least, greatest, flags, masks;        // its summaries, if it has them
  Integers key_filter, key_starts, key_entries;  // its table, if it is the key

  bool has_text() const { return offsets.count(); }
  u64 labels() const { return offsets.count() - 1; }
  [[noreturn]] void fail_for_code() const;

  // The values of some slots go to `places`, or if that is null to the start. A slot that it lacks
  // is passed over.
  void gather(const u64* slots, const size_t* places, size_t count, Gathered out, Job& job) const;

  // Writes consecutive numbers or codes. What is written for a gap means nothing.
  void read_numbers(u64 first, size_t count, u8* out) const;

  // The same for at most a run of them, each in the low bytes of a word.
  static constexpr size_t kRun = 4 * Integers::kBlock;
  void read_words(u64 first, size_t count, u64* out) const;

  // Flags the missing among consecutive slots, and puts each NaN into `numbers`.
  void read_gaps(u64 first, size_t count, u8* missing, u8* numbers) const;

  // A run of its texts or labels, checked. `ends` has room for one more offset than that.
  Texts texts(u64 first, size_t count, i64* ends) const;

  // These list what a copy lacks: of the values of consecutive or any slots, and of summaries.
  void want(u64 first, u64 end, Depth depth, FetchList& list) const;
  void want_each(const u64* wanted, size_t count, FetchList& list) const;
  bool want_summaries(u64 first, u64 end, FetchList& list) const;
  bool has_large_values() const { return values.bytes() + text_bytes > 64 * slots; }

 private:
  void want_texts(u64 first, u64 end, Depth depth, FetchList& list) const;
  void gather_numbers(const Picks& picks, const size_t* places, u8* out) const;
  void gather_texts(const Picks& picks, const size_t* places, std::string_view* out) const;
  std::string_view text_between(u64 start, u64 stop) const;
};

}  // namespace kd
