// Runs of texts as Python holds them: an array of bytes, and one of offsets.
#pragma once

#include <cstdlib>

#include "base/texts.hpp"
#include "bind/arrays.hpp"

namespace kd {

PyArrayObject* flat_array(nb::handle given, int type);

Texts texts_in(nb::handle bytes, nb::handle offsets);

// The flags of a flat array of this many booleans; null for None.
const u8* flags_in(nb::handle flags, size_t count);

// A new array of flags, or None if none is set.
nb::object flags_if_any(const std::vector<u8>& flags);

nb::object offsets_array(const std::vector<i64>& offsets);

// Bytes whose number is not known at first. They become an array without being copied.
class GrowingBytes {
 public:
  size_t size() const { return size_; }
  const char* data() const { return bytes_.get(); }

  KD_INLINE void append(std::string_view more) {
    if (KD_UNLIKELY(size_ + more.size() >= room_)) grow(size_ + more.size());
    std::memcpy(bytes_.get() + size_, more.data(), more.size());
    size_ += more.size();
  }

  nb::object release();

 private:
  void grow(size_t wanted);

  struct Free {
    void operator()(char* bytes) const { std::free(bytes); }
  };
  std::unique_ptr<char, Free> bytes_;
  size_t size_ = 0, room_ = 0;
};

}  // namespace kd
