#include "tree/lookup.hpp"

#include <numeric>

namespace kd {
namespace {

template <class IsBefore>
std::vector<u32> order_of(size_t count, IsBefore is_before) {
  std::vector<u32> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (!std::is_sorted(order.begin(), order.end(), is_before)) {
    std::stable_sort(order.begin(), order.end(), is_before);
  }
  return order;
}

}  // namespace

Lookup::Lookup(const i64* keys, size_t count) : is_of_texts(false), keys_(keys, keys + count) {
  numbers_ = order_of(count, [&](u32 a, u32 b) { return keys_[a] < keys_[b]; });
  const std::vector<i64> given = keys_;
  for (size_t i = 0; i < count; ++i) keys_[i] = given[numbers_[i]];
}

Lookup::Lookup(Texts texts, ValueKind kind, bool sorts)
    : is_of_texts(true), kind_(kind), sorts_(sorts) {
  for (size_t i = 0; i < texts.count; ++i) texts_.add(texts[i]);
  const Texts own = texts_.labels();
  for (size_t i = 0; i < own.count; ++i) keys_.push_back(key_of_bytes(kind, own[i]));
  std::sort(keys_.begin(), keys_.end());
  if (sorts)
    numbers_ = order_of(own.count, [&](u32 a, u32 b) { return is_before(own[a], own[b]); });
}

bool Lookup::is_before(std::string_view a, std::string_view b) const {
  return kind_ == ValueKind::kDecimal ? compare_decimals(a, b) < 0 : a < b;
}

void Lookup::replace_with_places(i64* keys, size_t count) const {
  if (keys_.empty()) return void(std::fill_n(keys, count, 0));
  // Many searches go in step, with no branch, so that their loads overlap.
  constexpr size_t kAbreast = 32;
  for (size_t size; count; keys += size, count -= size) {
    size = std::min(count, kAbreast);
    u64 at[kAbreast] = {};
    for (size_t left = keys_.size(); left > 1; left -= left / 2) {
      for (size_t i = 0; i < size; ++i) at[i] += (keys_[at[i] + left / 2] <= keys[i]) * (left / 2);
    }
    for (size_t i = 0; i < size; ++i) {
      keys[i] = (keys_[at[i]] == keys[i]) * (2 * i64{numbers_[at[i]]} + 1);
    }
  }
}

i64 Lookup::place_of(std::string_view text) const {
  if (!sorts_) return std::max<i64>(0, 2 * texts_.find(text) + 1);
  const Texts own = texts_.labels();
  const auto next = std::partition_point(numbers_.begin(), numbers_.end(),
                                         [&](u32 x) { return is_before(own[x], text); });
  return 2 * (next - numbers_.begin()) + (next != numbers_.end() && own[*next] == text);
}

void Lookup::write_places(Texts texts, i64* places) const {
  if (!sorts_ && keys_.size() == 1) return flag_equal(texts, texts_.labels()[0], places);
  for (size_t i = 0; i < texts.count; ++i) places[i] = place_of(texts[i]);
}

void Lookup::bound_places(i64& least, i64& greatest) const {
  const i64 first = std::lower_bound(keys_.begin(), keys_.end(), least) - keys_.begin();
  const i64 end = std::upper_bound(keys_.begin(), keys_.end(), greatest) - keys_.begin();
  least = sorts_ ? 2 * first : 0;
  greatest = sorts_ ? 2 * end : first < end ? kGreatestKey : 0;
}

}  // namespace kd
