// A borrowed function. Unlike std::function it never allocates, which a small call would notice.
#pragma once

#include <utility>

namespace kd {

template <class Signature>
class Callback;

template <class Result, class... Arguments>
class Callback<Result(Arguments...)> {
 public:
  template <class Function>
  Callback(const Function& function)
      : function_(&function), call_([](const void* function, Arguments... arguments) -> Result {
          return (*static_cast<const Function*>(function))(std::forward<Arguments>(arguments)...);
        }) {}

  Result operator()(Arguments... arguments) const {
    return call_(function_, std::forward<Arguments>(arguments)...);
  }

 private:
  const void* function_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace kd
