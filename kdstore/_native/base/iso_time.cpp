#include "base/iso_time.hpp"

namespace kd {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool is_at_end() const { return rest_.empty(); }
  bool is_at_digit() const { return !is_at_end() && unsigned(rest_[0] - '0') < 10; }

  bool skip(char mark) {
    const bool is_next = !is_at_end() && rest_[0] == mark;
    return rest_.remove_prefix(is_next), is_next;
  }
  void expect(char mark) { is_sound &= skip(mark); }

  int number(int digits, int least, int greatest) {
    int value = 0;
    for (; digits && is_at_digit(); --digits, rest_.remove_prefix(1)) {
      value = 10 * value + rest_[0] - '0';
    }
    is_sound &= !digits && least <= value && value <= greatest;
    return std::clamp(value, least, greatest);
  }

  int hours_and_minutes() {
    const int hours = number(2, 0, 23);
    expect(':');
    return 3600 * hours + 60 * number(2, 0, 59);
  }

  bool is_sound = true;

 private:
  std::string_view rest_;
};

i64 days_from_1970(Scanner& text) {
  constexpr int kDaysBefore[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
  constexpr int kDaysBefore1970 = 719'162;
  const int year = text.number(4, 1, 9999), past = year - 1;
  const bool is_leap = year % 4 == 0 && (year % 100 || year % 400 == 0);
  const auto days_in_first = [&](int months) {
    return kDaysBefore[months] + (is_leap && months > 1);
  };
  text.expect('-');
  const int month = text.number(2, 1, 12), start = days_in_first(month - 1);
  text.expect('-');
  const int day = text.number(2, 1, days_in_first(month) - start);
  return 365 * past + past / 4 - past / 100 + past / 400 + start + day - 1 - kDaysBefore1970;
}

}  // namespace

std::optional<IsoTime> read_iso_time(std::string_view given) {
  Scanner text(given);
  IsoTime time = {86'400 * days_from_1970(text), 0, false};
  if (text.skip('T') || text.skip(' ')) {
    time.seconds += text.hours_and_minutes();
    if (text.skip(':')) {
      time.seconds += text.number(2, 0, 59);
      if (int unit = 100'000'000; text.skip('.')) {
        do {
          time.nanoseconds += unit * text.number(1, 0, 9);
        } while ((unit /= 10) && text.is_at_digit());
      }
    }
    const int sign = text.skip('+') ? 1 : -int(text.skip('-'));
    if (sign) time.seconds -= sign * text.hours_and_minutes();
    time.has_offset = sign || text.skip('Z');
  }
  return text.is_sound && text.is_at_end() ? std::optional(time) : std::nullopt;
}

}  // namespace kd
