// Writes arrays of integers as a file has them, a piece at a time.
#pragma once

#include <string>
#include <vector>

#include "base/integers.hpp"

namespace kd {

class IntegerWriter {
 public:
  enum Order { kAnyOrder, kRising };

  // It is to get `count` values. With a `width` they are plain, and of so many bytes each.
  explicit IntegerWriter(u64 count, size_t width = 0, Order order = kAnyOrder)
      : width(count ? width : 0), count_(count), may_slope_(order == kRising) {}

  // One that takes bytes by `data`, and not values.
  static IntegerWriter of_bytes() { return {}; }

  void add(const u64* values, size_t count);
  void add(u64 value) { add(&value, 1); }

  bool is_complete() const { return added_ == count_; }
  bool is_constant() const { return !width && !differing_; }
  u64 first_value() const { return first_; }

  const size_t width;           // 0 if it is packed
  std::string directory, data;  // as far as they have not been taken

 private:
  IntegerWriter() : width(1), count_(0) {}
  void write_block(const u64* values, size_t count);

  const u64 count_;
  const bool may_slope_ = false;
  u64 added_ = 0, data_bytes_ = 0, first_ = 0, differing_ = 0;
  u64 held_[Integers::kBlock];
};

// Something that writes several arrays, which Python takes from it as they grow.
struct Packer {
  Packer() = default;
  Packer(const Packer&) = delete;
  virtual ~Packer() = default;

  std::vector<std::pair<const char*, IntegerWriter*>> arrays;
};

}  // namespace kd
