// Checksummed blocks of bytes, each checked the first time this process needs it.
#pragma once

#include <atomic>
#include <stdexcept>
#include <string>

#include "job.hpp"
#include "simd.hpp"

namespace kd {

constexpr size_t kBlockBytes = 4096;

struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

u32 crc32c(const u8* bytes, size_t size);
void compute_checksums(const u8* bytes, size_t size, u32* checksums, Job& job);

// Flags on pages that the system zeroes on first use, so that any count costs the same to make.
class SeenMap {
 public:
  explicit SeenMap(size_t count);
  SeenMap(const SeenMap&) = delete;
  ~SeenMap();
  bool has(size_t i) const { return flags_[i].load(std::memory_order_relaxed); }
  void add(size_t i) const { flags_[i].store(true, std::memory_order_relaxed); }

 private:
  std::atomic<bool>* flags_;
  size_t bytes_;
};

class Blocks {
 public:
  // The file's name, and where in it the body starts, are for messages.
  Blocks(const u8* body, size_t size, const u32* checksums, std::string name, size_t file_offset)
      : name_(std::move(name)),
        body_(body),
        size_(size),
        checksums_(checksums),
        file_offset_(file_offset),
        seen_(size / kBlockBytes + 1) {}

  const u8* body() const { return body_; }
  size_t size() const { return size_; }

  // Throws Damage unless the blocks under these bytes of the body are intact.
  void check(const void* first, size_t bytes) const;

  // While readahead is off, starts reading these bytes and their checksums without waiting.
  void request(const void* first, size_t bytes) const;
  std::atomic<bool> scattered{false};

  [[noreturn]] void fail(const std::string& cause) const {
    throw Damage(name_ + " is damaged: " + cause);
  }

 private:
  std::string name_;
  const u8* body_;
  size_t size_;
  const u32* checksums_;
  size_t file_offset_;
  SeenMap seen_;
};

}  // namespace kd
