// Writes a key column's table, from its entries in the order of their buckets.
#pragma once

#include "build/packer.hpp"
#include "tree/key_table.hpp"

namespace kd {

class KeyPacker : public Packer {
 public:
  explicit KeyPacker(u64 slots)
      : buckets(slots),
        slots_(slots),
        filter_(buckets.count, sizeof(u64)),
        starts_(buckets.count + 1, 0, IntegerWriter::kRising),
        entries_(slots) {
    arrays = {{"key_filter", &filter_}, {"key_starts", &starts_}, {"key_entries", &entries_}};
    starts_.add(0);
    if (!slots) close_bucket();
  }

  const KeyBuckets buckets;

  static u64 entry_of(u64 slot, u64 hash) {
    return slot << KeyBuckets::kMarkBits | KeyBuckets::mark_of(hash);
  }

  bool can_take(u64 bucket) const {
    return added_ < slots_ && bucket - open_ < buckets.count - open_;
  }

  void add(u64 bucket, u64 entry) {
    while (open_ < bucket) close_bucket();
    word_ |= KeyBuckets::pattern_of(KeyBuckets::mark_of(entry));
    entries_.add(entry >> KeyBuckets::kMarkBits << KeyBuckets::kStoredMarkBits |
                 (entry & first_bits(KeyBuckets::kStoredMarkBits)));
    if (++added_ < slots_) return;
    while (open_ < buckets.count) close_bucket();
  }

 private:
  void close_bucket() { filter_.add(word_), starts_.add(added_), word_ = 0, ++open_; }

  const u64 slots_;
  IntegerWriter filter_, starts_, entries_;
  u64 open_ = 0, word_ = 0, added_ = 0;
};

}  // namespace kd
