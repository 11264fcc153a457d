// Reads the usual forms of ISO 8601, such as 2024-05-31 and 2024-05-31T18:30:00.25+02:00.
#pragma once

#include <optional>
#include <string_view>

#include "base/basics.hpp"

namespace kd {

struct IsoTime {
  i64 seconds;  // from 1970; in UTC if it has an offset
  i64 nanoseconds;
  bool has_offset;
};

// Gives nothing for any other text, and for a day or an hour that does not exist.
std::optional<IsoTime> read_iso_time(std::string_view text);

}  // namespace kd
