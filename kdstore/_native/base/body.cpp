#include "base/body.hpp"

namespace kd {

void Body::count_bulk_readers(int change) const {
  if (!watch || !watch->map().is_advised()) return;
  const bool wanted = (bulk_readers_ += change) > 0;
  if (scattered.exchange(!wanted) == wanted) watch->map().set_readahead(wanted);
}

void Footprint::add(const Body& body) {
  const Body* none = nullptr;
  if (!body.watch || first_.compare_exchange_strong(none, &body)) return;
  const std::lock_guard lock(mutex_);
  others_.push_back(&body);
  ++other_count_;
}

void Footprint::read_in_bulk(const Body& body) {
  if (!body.watch || !body.watch->map().is_advised()) return;
  const std::lock_guard lock(mutex_);
  in_bulk_.push_back(&body);
  body.begin_bulk();
}

void Footprint::for_each(Callback<void(const Body&)> visit) {
  if (first_) visit(*first_);
  for (size_t i = 0; i < other_count_; ++i) {
    // Not locked during a visit, which may run Python.
    std::unique_lock lock(mutex_);
    const Body* body = others_[i];
    lock.unlock();
    visit(*body);
  }
}

}  // namespace kd
