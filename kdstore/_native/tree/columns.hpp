// A file's values for its rows. formats/index.md is the specification.
#pragma once

#include <string>
#include <vector>

#include "base/body.hpp"
#include "base/rising.hpp"
#include "base/texts.hpp"

namespace kd {

constexpr i64 kNoSlot = -1;

// Which of a file's rows have values, and where. The rows count from 0.
struct Slots {
  const Body& body;
  u64 count;
  bool is_sparse;
  Integers run_rows, run_slots;
  std::vector<Integers> lost;  // each rises

  // Turns rows into their slots, or kNoSlot.
  void find(i64* rows, size_t size, Job& job) const;
};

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
  const u8* missing;  // null if none is
  const u8* values;   // numbers, or codes of text
  size_t width;       // of each of those; 0 if there are none
  Integers offsets;   // of its texts, or of the labels that its codes stand for
  const char* text;
  size_t text_bytes;

  // The values of some slots go to `places`, or if that is null to the start.
  void gather(const i64* slots, const size_t* places, size_t count, Gathered out, Job& job) const;

  // A run of its texts or labels, checked.
  Texts texts(u64 begin, u64 end) const;
};

}  // namespace kd
