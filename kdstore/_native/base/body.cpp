#include "base/body.hpp"

namespace kd {

void Body::count_bulk_readers(int change) const {
  if (!watch || !watch->map().is_advised()) return;
  const bool wanted = (bulk_readers_ += change) > 0;
  if (scattered.exchange(!wanted) == wanted) watch->map().set_readahead(wanted);
}

void Footprint::add(const Body& body) {
  if (!body.watch) return;
  const std::lock_guard lock(mutex_);
  first_ ? others_.push_back(&body) : void(first_ = &body);
}

void Footprint::read_in_bulk(const Body& body) {
  if (!body.watch || !body.watch->map().is_advised()) return;
  const std::lock_guard lock(mutex_);
  in_bulk_.push_back(&body);
  body.begin_bulk();
}

void Footprint::for_each(Callback<void(const Body&)> visit) {
  // Not locked during a visit, which may run Python.
  for (size_t i = 0;; ++i) {
    std::unique_lock lock(mutex_);
    const Body* body = i == 0 ? first_ : i <= others_.size() ? others_[i - 1] : nullptr;
    lock.unlock();
    if (!body) return;
    visit(*body);
  }
}

}  // namespace kd
