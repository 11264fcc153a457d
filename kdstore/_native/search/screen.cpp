#include "search/screen.hpp"

#include "tree/flag_keys.hpp"

namespace kd {
namespace {

// For all sources together. Those round a sweep through the tree then stay, and in the L2 cache.
constexpr size_t kKeptBlocks = 256;

// After so many blocks in which nothing passes, it pays to ask the summaries where to go on.
constexpr u64 kBarrenBlocks = 32;

constexpr u64 kAnyEffort = ~u64{0} / 2;

}  // namespace

Screen::Screen(const Filter& filter, u64 first_query, u64 allowance, u64 for_each)
    : filter_(filter), first_query_(first_query), for_each_(for_each), allowance_(allowance) {
  const size_t shared = kKeptBlocks / std::max<size_t>(1, filter.sources.size());
  const size_t blocks = filter.varies ? size_t{1} << highest_bit(shared | 4) : 1;
  keys_.reserve(filter.sources.size());
  for (const KeySource& source : filter.sources) keys_.emplace_back(source, blocks);
}

u64 Screen::passing(const Holder& holder, u64 query, u64 first, size_t count) {
  u64 bits;
  if (filter_.varies) return passing(holder, &query, 1, first, count, &bits), bits;
  const u64 block = first / kBlockSlots, skipped = first % kBlockSlots;
  bits = passing_in_block(holder, block) >> skipped;
  if (skipped + count > kBlockSlots)
    bits |= u64(passing_in_block(holder, block + 1)) << (kBlockSlots - skipped);
  return bits & first_bits(count);
}

void Screen::passing(const Holder& holder, const u64* queries, size_t size, u64 first, size_t count,
                     u64* out) {
  const size_t within = std::min<u64>(count, kBlockSlots - first % kBlockSlots);
  run(0, {holder, first, within, queries, size}, out);
  if (within == count) return;
  u64 rest[kLanes];
  run(0, {holder, first + within, count - within, queries, size}, rest);
  for (size_t i = 0; i < size; ++i) out[i] |= rest[i] << within;
}

bool Screen::any_pass(const Holder& holder, u64 query, u64 first, u64 end) {
  for (u64 count; first < end; first += count) {
    count = std::min<u64>(end - first, 64 - first % 64);
    if (passing(holder, query, first, count)) return true;
  }
  return false;
}

KD_INLINE BlockBits Screen::passing_in_block(const Holder& holder, u64 block) {
  Outcome& known = outcomes_[(block + 11 * holder.number) % outcomes_.size()];
  if (const u64 tag = first_place_in(holder.number) + block; known.tag != tag) {
    u64 words[2] = {}, query = 0;
    for (u64 i = 0, first = block * kBlockSlots; i < 2 && first < holder.slots; ++i, first += 64) {
      run(0, {holder, first, size_t(std::min<u64>(64, holder.slots - first)), &query, 1},
          &words[i]);
    }
    known = {tag, {words[0], words[1]}};
  }
  return BlockBits{known.words[1]} << 64 | known.words[0];
}

void Screen::run(u32 number, const Trial& trial, u64* out) {
  const Filter::Node& node = filter_.nodes[number];
  const u64 all = first_bits(trial.count), skipped = trial.first % kBlockSlots;
  if (node.kind == Filter::Node::kTest) {
    const SlotKeys::Block& block =
        keys_[node.test.source].block(trial.holder, trial.first / kBlockSlots);
    const u64 gaps = u64(block.gaps >> skipped) & all;
    for (size_t i = 0; i < trial.size; ++i) {
      const KeyRange range = node.test.range_for(first_query_ + trial.queries[i]);
      const u64 bits = flag_keys(range, block.keys + skipped, trial.count);
      out[i] = node.test.passes & Test::kGap ? bits | gaps : bits & ~gaps;
    }
    return;
  }
  const bool needs_all = node.kind == Filter::Node::kAll;
  std::fill_n(out, trial.size, needs_all ? all : 0);
  for (u32 part = number + 1; part < node.end; part = filter_.nodes[part].end) {
    u64 own[kLanes], unsettled = 0;
    run(part, trial, own);
    for (size_t i = 0; i < trial.size; ++i) {
      out[i] = needs_all ? out[i] & own[i] : out[i] | own[i];
      unsettled |= needs_all ? out[i] : out[i] ^ all;
    }
    if (!unsettled) return;
  }
}

Verdict Screen::verdict(const Holder& holder, u64 query, int tier, u64 parent, u64 effort) {
  return verdict_of(0, holder, first_query_ + query, tier, parent, effort);
}

Verdict Screen::verdict_of(u32 number, const Holder& holder, u64 query, int tier, u64 parent,
                           u64 effort) {
  const Filter::Node& node = filter_.nodes[number];
  if (node.kind != Filter::Node::kTest) {
    const bool needs_all = node.kind == Filter::Node::kAll;
    const Verdict settling = needs_all ? Verdict::kNone : Verdict::kAll;
    Verdict found = needs_all ? Verdict::kAll : Verdict::kNone;
    for (u32 part = number + 1; part < node.end && found != settling;
         part = filter_.nodes[part].end) {
      const Verdict own = verdict_of(part, holder, query, tier, parent, effort);
      found = needs_all ? std::min(found, own) : std::max(found, own);
    }
    return found;
  }
  const KeyRange range = node.test.range_for(query);
  const Summary summary = keys_[node.test.source].summary(holder, tier, parent);
  const bool has_gaps = summary.flags & Summary::kHasGaps,
             gaps_pass = node.test.passes & Test::kGap;
  const bool has_values = summary.flags & Summary::kHasValues;
  if ((!has_gaps || gaps_pass) && (!has_values || range.has_all(summary.least, summary.greatest))) {
    return Verdict::kAll;
  }
  const bool may_pass =
      (has_gaps && gaps_pass) ||
      (has_values && range.has_any(summary.least, summary.greatest) &&
       has_passing_label(number, holder, range, holder.tree->summary_of(tier, parent), effort));
  return may_pass ? Verdict::kSome : Verdict::kNone;
}

// True if that is not known.
bool Screen::has_passing_label(u32 node, const Holder& holder, const KeyRange& range, u64 summary,
                               u64 effort) {
  SlotKeys& keys = keys_[filter_.nodes[node].test.source];
  const Column* column = keys.labelled(holder);
  if (!column) return true;
  labels_.resize(filter_.nodes.size());
  PassingLabels& known = labels_[node];
  if (known.holder != holder.number || known.range.low != range.low ||
      known.range.high != range.high || known.range.is_inverted != range.is_inverted) {
    if (column->labels() > effort) return true;
    known = {holder.number, range, keys.labels_in(holder, range)};
  }
  for (int i = 0; i < Summary::kLabelWords; ++i) {
    if (known.bits[i] && known.bits[i] & column->masks[summary * Summary::kLabelWords + i]) {
      return true;
    }
  }
  return false;
}

u64 Screen::flag(const Holder& holder, u64 first, u64 end, u64* bits, Job& job) {
  const u64 words = (end - first + 63) / 64;
  std::fill_n(bits, words, 0);
  Pacer pacer(job);
  u64 at = first;
  for (u64 barren = kBarrenBlocks; at < holder.slots; at += kBlockSlots) {
    if (barren == kBarrenBlocks && holder.tree && at < holder.tree->count) {
      at = next_candidate(holder, 0, 0, at) / kBlockSlots * kBlockSlots, barren = 0;
    }
    if (at >= end) break;
    pacer.step();
    const BlockBits own = passing_in_block(holder, at / kBlockSlots);
    const u64 word = (at - first) / 64;
    bits[word] = own;
    if (word + 1 < words) bits[word + 1] = own >> 64;
    barren = own ? 0 : barren + 1;
  }
  if ((end - first) % 64) bits[words - 1] &= first_bits((end - first) % 64);
  return std::max(at, end);
}

// The first of a group's positions, from `from` on, that the summaries do not rule out; or its end.
u64 Screen::next_candidate(const Holder& holder, int tier, u64 parent, u64 from) {
  const Tree& tree = *holder.tree;
  const u64 end = tree.group_start(tier, parent + 1);
  if (from >= end) return end;
  const Verdict own = verdict(holder, 0, tier, parent, kAnyEffort);
  if (own == Verdict::kNone) return end;
  if (own == Verdict::kAll || tier == tree.leaf_tier) {
    return std::max(from, tree.group_start(tier, parent));
  }
  for (u64 node = parent * kLanes; node < std::min(tree.nodes_in(tier), (parent + 1) * kLanes);
       ++node) {
    const u64 found = next_candidate(holder, tier + 1, node, from);
    if (found < tree.group_start(tier + 1, node + 1)) return found;
  }
  return end;
}

}  // namespace kd
