// Checksummed blocks of bytes, each checked the first time this process needs it.
#pragma once

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>

#include "base/basics.hpp"
#include "base/job.hpp"

namespace kd {

constexpr size_t kBlockBytes = 4096;

struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Blocks;
class Origin;

struct BlockRange {
  const Blocks* blocks;
  u64 first, end;
};

// The call must start again, once these blocks of a file's copy have been fetched.
struct Absent : BlockRange {};

// A mapped file may change at any moment, so the compiler must not read a checked value again.
template <class T>
KD_INLINE T read_once(const T* value) {
  return __atomic_load_n(value, __ATOMIC_RELAXED);
}

u32 crc32c(const u8* bytes, size_t size);
void compute_checksums(const u8* bytes, size_t size, u32* checksums, Job& job);

// Memory whose pages the system zeroes on first use, so that any size costs about the same.
std::shared_ptr<u8[]> lazy_zeros(size_t bytes);

// Which items have been checked, and in which round. A new round so forgets them all at once, even
// one that another thread is just about to mark. Copies share their marks.
class SeenMap {
 public:
  using Round = u16;                     // never 0
  static constexpr size_t kInWord = 16;  // items, whose bits lie below their round

  explicit SeenMap(size_t count) : words_(lazy_zeros((count / kInWord + 1) * sizeof(u32))) {}

  KD_INLINE bool has(size_t i, Round round) const {
    return ((__atomic_load_n(word_of(i), __ATOMIC_ACQUIRE) ^ u32{round} << kInWord) &
            (~u32{0} << kInWord | bit_of(i))) == bit_of(i);
  }

  // In a race a mark may be lost, and its item is then checked again.
  void add(size_t i, Round round) const {
    const u32 word = __atomic_load_n(word_of(i), __ATOMIC_ACQUIRE);
    const u32 kept = word >> kInWord == round ? word : u32{round} << kInWord;
    __atomic_store_n(word_of(i), kept | bit_of(i), __ATOMIC_RELEASE);
  }

 private:
  KD_INLINE u32* word_of(size_t i) const {
    return reinterpret_cast<u32*>(words_.get()) + i / kInWord;
  }
  static KD_INLINE u32 bit_of(size_t i) { return u32{1} << i % kInWord; }

  std::shared_ptr<u8[]> words_;
};

class Blocks {
 public:
  // Each stored checksum has `key` mixed in. The file's name, and where in it the body starts, are
  // for messages. Bytes that have no checksums are trusted. With an `origin`, they are a copy that
  // is filled on demand, where a block's checksum is stored after the block.
  Blocks(const u8* body, size_t size, const u32* checksums, u32 key, std::string name,
         size_t file_offset, const Origin* origin = nullptr)
      : origin(origin),
        name_(std::move(name)),
        body_(body),
        size_(size),
        checksums_(checksums),
        key_(key),
        file_offset_(file_offset),
        seen_(size / kBlockBytes + 1) {}

  const Origin* const origin;

  // Throws Damage, or in a copy Absent, unless the blocks under these bytes of the body are intact.
  KD_INLINE void check(const void* first, size_t bytes) const {
    if (!checksums_ || !bytes) return;
    const size_t offset = static_cast<const u8*>(first) - body_;
    const bool is_in_one = offset % kBlockBytes + bytes <= kBlockBytes;
    if (!(is_in_one && seen_.has(offset / kBlockBytes, round()))) check_blocks(offset, bytes);
  }

  // Whether a copy seems to have a block. Only a check can tell for certain.
  bool is_present(u64 block) const {
    return read_once(checksums_ + block) || seen_.has(block, round());
  }
  bool is_intact(u64 block) const;

  // Throws Damage unless it is intact.
  void confirm(u64 block) const;

  // Has every block checked again when it is next needed.
  void forget() const { round_ = round() % std::numeric_limits<SeenMap::Round>::max() + 1; }
  SeenMap::Round round() const { return round_.load(std::memory_order_relaxed); }

  // While readahead is off, starts reading these bytes and their checksums without waiting.
  void request(const void* first, size_t bytes) const;
  mutable std::atomic<bool> scattered{false};

  const u8* data() const { return body_; }
  size_t size() const { return size_; }
  u64 count() const { return (size_ + kBlockBytes - 1) / kBlockBytes; }

  [[noreturn]] void fail(const std::string& cause) const {
    throw Damage(name_ + " is damaged: " + cause);
  }

 private:
  void check_blocks(size_t offset, size_t bytes) const;

  std::string name_;
  const u8* body_;
  size_t size_;
  const u32* checksums_;
  u32 key_;
  size_t file_offset_;
  SeenMap seen_;
  mutable std::atomic<SeenMap::Round> round_{1};
};

}  // namespace kd
