#include "decode/starting_canvas.h"

#include <algorithm>
#include <charconv>

#include "backend/batch.h"
#include "base/error.h"
#include "base/memory_lease.h"
#include "base/text.h"
#include "chat/markers.h"

namespace fresco {
namespace {

constexpr std::size_t kMaxPredictionBytes = 4U << 20U;
/// How many of the reply's last tokens are matched against the prediction to find the reply's place in it.
constexpr std::size_t kAnchorTokens = 8;

/// What a conversation's answer starts with when thinking is off.
Tokens answer_opening(const Request& request, const Tokenizer& tokenizer, std::string_view field) {
  if (!std::holds_alternative<std::vector<Message>>(request.prompt) || request.continue_reply) return {};
  if (request.thinking) {
    throw Error(ErrorKind::invalid, fmt::format("{} leaves the canvas no room for a thought; turn thinking off", field),
                std::string(field));
  }
  return tokenizer.encode_with_markers(fmt::format("{}{}{}", kOpenChannel, kThoughtName, kCloseChannel));
}

[[noreturn]] void refuse_fill(std::string_view problem) {
  throw Error(ErrorKind::invalid, fmt::format("fill {}", problem), "fill");
}

[[noreturn]] void refuse_long_fill(int max_rows) {
  refuse_fill(
      fmt::format("needs more than the canvas's {} rows, with its markers; shorten the text or the gaps", max_rows));
}

struct Gap {
  std::size_t begin;
  std::size_t end;
  std::string_view digits;
};

/// Finds the first gap, `{{N}}`. Anything else in double braces is ordinary text.
std::optional<Gap> find_gap(std::string_view text) {
  for (std::size_t open = text.find("{{"); open != std::string_view::npos; open = text.find("{{", open + 1)) {
    const std::size_t close = std::min(text.find_first_not_of("0123456789 ", open + 2), text.size());
    const std::string_view digits = trim(text.substr(open + 2, close - open - 2));
    if (!digits.empty() && text.substr(close).starts_with("}}")) return Gap{open, close + 2, digits};
  }
  return {};
}

int rows_of(const Gap& gap, int max_rows) {
  int rows = 0;
  const std::string digits(gap.digits);
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, rows).ptr != end || rows < 1 || rows > max_rows)
    refuse_fill(fmt::format("has a gap of {:.20} tokens; give 1 to {}", gap.digits, max_rows));
  return rows;
}

void check(const std::vector<SeedRow>& rows, const Tokenizer& tokenizer, int max_rows) {
  if (std::ssize(rows) > max_rows)
    fail(ErrorKind::invalid, "the starting canvas needs {} rows; give at most {}", rows.size(), max_rows);
  for (const SeedRow& row : rows) {
    if (row.pinned && !row.token) fail(ErrorKind::invalid, "a pinned row has no token; give it one");
    if (row.token) tokenizer.require_known({&*row.token, 1});
    tokenizer.require_known(row.labels);
  }
}

}  // namespace

StartingCanvas::StartingCanvas(const Request& request, const Tokenizer& tokenizer, int max_rows) {
  if (const auto* rows = std::get_if<std::vector<SeedRow>>(&request.start)) {
    check(*rows, tokenizer, max_rows);
    rows_ = *rows;
  } else if (const auto* prediction = std::get_if<Prediction>(&request.start)) {
    if (prediction->text.size() > kMaxPredictionBytes) {
      fail(ErrorKind::invalid, "prediction has over {} MiB; give less", kMaxPredictionBytes >> 20U);
    }
    require_utf8(prediction->text, "prediction");
    const MemoryLease tokenizing(request.memory, prediction->text.size() * Tokenizer::kWorkingBytesPerByte);
    prediction_ = answer_opening(request, tokenizer, "prediction");
    std::ranges::copy(tokenizer.encode(prediction->text), std::back_inserter(prediction_));
    prediction_.push_back(Markers(tokenizer).close_turn);
  } else if (const auto* fill = std::get_if<Fill>(&request.start)) {
    const Markers markers(tokenizer);
    tokenizer_ = &tokenizer;
    filler_ = markers.bos;
    add_pinned(answer_opening(request, tokenizer, "fill"));
    add_fill(fill->text, tokenizer, max_rows);
    add_pinned({&markers.close_turn, 1});
    if (std::ssize(rows_) > max_rows) refuse_long_fill(max_rows);
  }
}

bool StartingCanvas::has_pins() const { return std::ranges::any_of(rows_, &SeedRow::pinned); }

// The reply may have gained or lost tokens against the prediction. So its last tokens are searched for in the
// prediction, and the canvas starts after the match whose position is nearest to the reply's length.
Tokens StartingCanvas::canvas_after(std::span<const Token> written, int max_rows) const {
  if (prediction_.empty()) {
    if (!written.empty()) return {};
    Tokens canvas;
    for (const SeedRow& row : rows_) canvas.push_back(row.token.value_or(kFromLastStep));
    return canvas;
  }
  const auto anchor = written.last(std::min(written.size(), kAnchorTokens));
  const auto drift = [&](std::ptrdiff_t place) { return std::abs(place - std::ssize(written)); };
  std::optional<std::ptrdiff_t> best;
  for (auto place = std::ssize(anchor); place < std::ssize(prediction_); ++place) {
    if (best && drift(place) >= drift(*best)) break;
    if (std::ranges::equal(anchor, std::span(prediction_).first(place).last(anchor.size()))) best = place;
  }
  if (!best) return {};
  return {prediction_.begin() + *best, prediction_.begin() + std::min(*best + max_rows, std::ssize(prediction_))};
}

void StartingCanvas::hold(Tokens& canvas) const {
  for (std::size_t row = 0; row < std::min(rows_.size(), canvas.size()); ++row) {
    if (const SeedRow& seed = rows_[row]; seed.pinned && seed.token) {
      canvas[row] = *seed.token;
    } else if (has_gaps() && tokenizer_->piece(canvas[row]).kind == Tokenizer::Piece::Kind::marker) {
      canvas[row] = filler_;
    }
  }
}

void StartingCanvas::add_pinned(std::span<const Token> tokens) {
  for (const Token token : tokens) rows_.push_back({.token = token, .pinned = true});
}

void StartingCanvas::add_fill(std::string_view text, const Tokenizer& tokenizer, int max_rows) {
  if (text.size() > max_rows * tokenizer.longest_piece_bytes()) refuse_long_fill(max_rows);
  require_utf8(text, "fill");
  if (!find_gap(text)) refuse_fill("has no gap; write one as {{8}}, for at most 8 tokens");
  while (const std::optional<Gap> gap = find_gap(text)) {
    add_pinned(tokenizer.encode(text.substr(0, gap->begin)));
    rows_.resize(rows_.size() + rows_of(*gap, max_rows));
    if (std::ssize(rows_) > max_rows) refuse_long_fill(max_rows);
    text.remove_prefix(gap->end);
  }
  add_pinned(tokenizer.encode(text));
}

}  // namespace fresco
