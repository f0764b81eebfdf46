#pragma once

#include <span>
#include <vector>

#include "fresco/request.h"
#include "tokenizer/tokenizer.h"

namespace fresco {

/// A request's `Seed`, in tokens.
class StartingCanvas {
 public:
  /// Throws an `Error` of the kind invalid if the seed is wrong, or needs more than `max_rows`.
  StartingCanvas(const Request& request, const Tokenizer& tokenizer, int max_rows);
  StartingCanvas() = default;

  /// The rows that the first block starts from.
  [[nodiscard]] const std::vector<SeedRow>& rows() const { return rows_; }
  [[nodiscard]] bool has_pins() const;
  [[nodiscard]] bool has_prediction() const { return !prediction_.empty(); }
  [[nodiscard]] bool is_pinned(int row) const { return row < std::ssize(rows_) && rows_[row].pinned; }
  /// Whether the rows that are not pinned are a `Fill`'s gaps.
  [[nodiscard]] bool has_gaps() const { return tokenizer_ != nullptr; }
  /// Whether a gap starts or ends after this row.
  [[nodiscard]] bool at_gap_edge(int row) const { return has_gaps() && is_pinned(row) != is_pinned(row + 1); }

  /// Returns the canvas that the block after `written` starts from. `kFromLastStep` marks a row of noise.
  [[nodiscard]] Tokens canvas_after(std::span<const Token> written, int max_rows) const;

  /// Puts the pinned tokens into the first block's `canvas`. A marker in a gap is replaced by one that the parser
  /// ignores, so that it can neither end the reply nor hide the text after it.
  void hold(Tokens& canvas) const;

 private:
  void add_pinned(std::span<const Token> tokens);
  void add_fill(std::string_view text, const Tokenizer& tokenizer, int max_rows);

  std::vector<SeedRow> rows_;
  Tokens prediction_;
  const Tokenizer* tokenizer_ = nullptr;  // only for a fill
  Token filler_ = 0;
};

}  // namespace fresco
