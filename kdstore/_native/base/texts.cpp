#include "base/texts.hpp"

namespace kd {
namespace {

KD_INLINE u64 word_at(const char* bytes) {
  u64 word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

bool continues(char byte) { return (byte & 0xC0) == 0x80; }

// The bytes of the character that starts there, or 0 if it is not valid. See Unicode's table 3-7.
size_t character_bytes(const char* at, size_t room) {
  const u8 first = at[0];
  const size_t size = first < 0x80 ? 1 : first < 0xC2 ? 0 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
  if (size <= 1) return size;
  if (size > room || first > 0xF4 || !std::all_of(at + 1, at + size, continues)) return 0;
  const u8 least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  const u8 most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  return u8(at[1]) >= least && u8(at[1]) <= most ? size : 0;
}

}  // namespace

bool Texts::are_utf8() const {
  const u64 end = std::min<u64>(offsets[count], size);
  bool is_ascii = true;
  for (u64 at = offsets[0]; at < end;) {
    if (at + 8 <= end && !(word_at(bytes + at) & 0x8080808080808080)) {
      at += 8;
    } else if (const size_t own = character_bytes(bytes + at, end - at)) {
      at += own, is_ascii &= own == 1;
    } else {
      return false;
    }
  }
  const auto cuts_a_character = [&](u64 offset) {
    return offset < end && continues(bytes[offset]);
  };
  return is_ascii || std::none_of(offsets, offsets + count, cuts_a_character);
}

size_t TextCodes::slot_of(std::string_view text) const {
  const size_t last = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(text) & last;
  while (slots_[slot] && labels()[slots_[slot] - 1] != text) slot = (slot + 1) & last;
  return slot;
}

i64 TextCodes::add(std::string_view text) {
  u32& slot = slots_[slot_of(text)];
  if (slot) return slot - 1;
  ends_.push_back(bytes_.append(text).size());
  const u32 count = slot = labels().count;
  if (count > slots_.size() / 2) {
    slots_.assign(4 * slots_.size(), 0);
    for (u32 code = 0; code < count; ++code) slots_[slot_of(labels()[code])] = code + 1;
  }
  return count - 1;
}

bool is_decimal(std::string_view text, size_t precision, size_t scale) {
  const bool is_negative = text.substr(0, 1) == "-";
  text.remove_prefix(is_negative);
  if (scale >= text.size()) return false;
  const size_t whole = text.size() - scale - (scale > 0);
  bool is_zero = true;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == whole ? text[i] != '.' : text[i] < '0' || text[i] > '9') return false;
    is_zero &= text[i] <= '0';
  }
  if (text[0] == '0') return whole == 1 && !(is_negative && is_zero);
  return whole && whole + scale <= precision;
}

int compare_decimals(std::string_view a, std::string_view b) {
  const bool a_is_negative = a.substr(0, 1) == "-", b_is_negative = b.substr(0, 1) == "-";
  if (a_is_negative != b_is_negative) return a_is_negative ? -1 : 1;
  if (a_is_negative) std::swap(a, b);
  return a.size() == b.size() ? a.compare(b) : a.size() < b.size() ? -1 : 1;
}

// Most texts differ in their length or at an end, which takes no branch to see.
void flag_equal(Texts texts, std::string_view wanted, i64* out) {
  if (wanted.size() > texts.size) return void(std::fill_n(out, texts.count, 0));
  const std::string padded = std::string(wanted).append(8, 0);
  const size_t tail = std::max<size_t>(wanted.size(), 8) - 8, last = texts.size - wanted.size();
  const u64 mask = first_bits(8 * std::min<size_t>(wanted.size(), 8));
  const u64 head_word = word_at(padded.data()), tail_word = word_at(padded.data() + tail);
  u64 start = read_once(texts.offsets);
  for (size_t i = 0; i < texts.count; ++i) {
    const u64 stop = read_once(texts.offsets + i + 1);
    const char* text = texts.bytes + std::min(start, u64{last});
    const u64 ends = ((word_at(text) ^ head_word) | (word_at(text + tail) ^ tail_word)) & mask;
    out[i] = KD_UNLIKELY(!(ends | ((stop - start) ^ wanted.size()))) &&
             wanted == std::string_view(text, wanted.size());
    start = stop;
  }
}

}  // namespace kd
