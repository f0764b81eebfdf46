// Lays Markdown out for the terminal.
//
// The text is cut into passages: a paragraph, a heading, a rule, a table, or one line of code. More text can only
// change the last passage of those that whole lines make, so all before it can be printed and left to scroll away.
#pragma once

#include <cstddef>
#include <limits>
#include <span>

#include "cli/cells.h"
#include "fresco/events.h"

namespace fresco::cli {

struct Typesetting {
  int columns = 0;
  bool wraps_code = true;  ///< If the terminal wraps a long line of code instead, it can be copied whole.
  std::size_t first_passage = 0;
  std::size_t end_passage = std::numeric_limits<std::size_t>::max();
};

/// Returns the lines of some passages of `committed` followed by `draft`.
std::vector<Line> typeset(std::string_view committed, std::span<const DraftSpan> draft, const Typesetting& how);

/// Counts the passages that no further text can change.
std::size_t count_finished_passages(std::string_view committed);

}  // namespace fresco::cli
