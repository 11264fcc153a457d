// A file's values for its rows. formats/index.md is the specification.
#pragma once

#include <string>
#include <vector>

#include "base/body.hpp"
#include "base/rising.hpp"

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

// The values of some slots, one after another. A slot with none has zeros, or empty text.
struct Gathered {
  std::vector<u8> bytes, missing;
  std::vector<size_t> text_ends;
};

struct Column {
  const Body& body;
  std::string name;  // for messages
  u64 slots;
  const u8* missing;  // null if none is
  const u8* values;   // numbers, or codes of text
  size_t width;       // of each of those; 0 if there are none
  Integers offsets;   // of text that has no codes
  const u8* text;
  size_t text_bytes;

  void gather(const i64* slots, size_t count, Gathered& out, Job& job) const;
};

}  // namespace kd
