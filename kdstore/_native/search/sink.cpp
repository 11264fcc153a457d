#include "search/sink.hpp"

#include "search/tile.hpp"

namespace kd {

void InOrder::take(const Tile& tile) {
  for (u64 rest = tile.wanted; rest; rest &= rest - 1) {
    const u64 place = tile.first_place + lowest_bit(rest);
    hits_.push_back({scale_.distance(tile.keys[lowest_bit(rest)]), rows_of_[place], place});
  }
}

void InOrder::take(const Tile& tile, const u64* rows, const u64* places) {
  for (u64 rest = tile.wanted; rest; rest &= rest - 1) {
    const int i = lowest_bit(rest);
    hits_.push_back({scale_.distance(tile.keys[i]), rows[i], places[i]});
  }
}

void InOrder::finish(const Query& query, u64) {
  const size_t count = hits_.size();
  sorted_.resize(count), distances_.resize(count), rows_.resize(count), places_.resize(count);
  if (count) sorter_.sort(hits_.data(), count, sorted_.data());
  for (size_t i = 0; i < count; ++i) {
    distances_[i] = sorted_[i].distance, rows_[i] = sorted_[i].row, places_[i] = sorted_[i].place;
  }
  hits_.clear();
  next_->take(query, {distances_.data(), rows_.data(), places_.data(), count});
}

}  // namespace kd
