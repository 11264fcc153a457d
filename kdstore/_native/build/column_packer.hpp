// Writes a column's arrays and summaries, from its values in leaf order.
#pragma once

#include "base/texts.hpp"
#include "build/summaries.hpp"
#include "tree/columns.hpp"

namespace kd {

struct ColumnForm {
  ValueKind kind;
  size_t width;   // the bytes of each number or code; 0 for text without codes
  size_t length;  // the numbers in a slot
  bool is_vector;
  u64 slots;
  bool compress;
};

// Nothing of a missing value is written. `missing` is null if none is.
class ColumnPacker : public Packer {
 public:
  // Text that has codes has `labels` too.
  ColumnPacker(ColumnForm form, const Shape& shape, const TextCodes* labels);

  const ColumnForm form;

  // Before any is added, all numbers pass through here, so that a grid can be found for them.
  void sample(const u8* items, const u8* missing, size_t count);
  const Grid& grid();

  void add_numbers(const u8* items, const u8* missing, size_t count);
  void add_texts(Texts texts, const u8* missing);

 private:
  static constexpr size_t kBlock = Integers::kBlock;

  void read_bits(const u8* items, size_t count, u64* out) const;
  void write_keys(const u64* bits, size_t count, i64* keys, u8* is_gap) const;
  void add_scalars(const u8* items, const u8* missing, size_t count);
  void add_vector(const u8* items, bool is_missing);
  void hold(const u64* bits, const u64* gaps, size_t count);
  void write_held();

  IntegerWriter gaps_, values_, corrections_, offsets_, text_ = IntegerWriter::of_bytes();
  SummaryWriter summaries_;
  std::vector<i64> label_keys_;
  u64 text_bytes_ = 0;

  std::vector<u64> sample_;
  u64 sampled_past_ = 0;
  Grid grid_;

  // The numbers of one block, and how many have yet to come.
  u64 held_[kBlock], held_gaps_[kBlock], numbers_left_;
  size_t held_count_ = 0;
};

}  // namespace kd
