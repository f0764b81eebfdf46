#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "chat/markers.h"
#include "chat/stop_filter.h"
#include "chat/tool_names.h"
#include "fresco/events.h"
#include "tokenizer/decoder.h"

namespace fresco {

struct ReplyOptions {
  bool starts_in_thought = false;
  bool inline_thought = false;
  ToolNames tools;  ///< If there are no tools, calls come back as text.
  /// Whether an answer that starts like a call, without the marker, counts as a call. No grammar checks such calls.
  bool unmarked_calls = true;
  bool parallel_calls = true;
  std::vector<std::string> stops;
  bool drops_margin = false;  ///< Whether white space before the answer is left out.
  /// Whether a call that cannot be parsed is dropped. Otherwise it becomes text, which would spoil a constrained
  /// answer.
  bool drops_unreadable_calls = false;
  /// Whether a tool may be called with these arguments. Unset: any may.
  std::function<bool(std::string_view tool, std::string_view arguments)> admits;
};

/// Splits what the model writes into `Reasoning`, `Text` and whole `ToolCall` events. An event is never retracted.
/// Markers are removed, except inside a call's string.
class ReplyParser {
 public:
  ReplyParser(const Tokenizer& tokenizer, ReplyOptions options);

  /// Parses the next token, which must not be a stop token.
  void push(Token token, std::optional<TokenOdds> odds = {});

  /// Flushes the pending byte tokens, so that a broken UTF-8 character cannot spoil the whole one after it.
  void end_character() { take_text(decoder_.flush()); }

  /// While stop strings are suspended, they are ordinary text.
  void suspend_stops(bool suspended) { stop_filter_.suspend(suspended); }

  /// Marks the open call, if there is one, to be dropped: the tokens that follow are not what the model meant to write.
  void disown_call() { call_.is_disowned = true; }

  /// Releases what was held, and gives the reason as the client should see it. A call that was cut is dropped. If the
  /// model stopped inside a thought and gave neither answer nor call, that thought is the answer.
  FinishReason finish(FinishReason reason);

  /// Returns the events that were produced since the previous call.
  std::vector<Event> take_events() { return std::exchange(events_, {}); }

  /// Whether a stop string, or the one call that is allowed, has ended the reply. Later tokens are ignored.
  [[nodiscard]] bool ended() const { return stop_filter_.stopped() || (has_call_ && !options_.parallel_calls); }
  [[nodiscard]] const std::string& stop_string() const { return stop_filter_.found(); }
  [[nodiscard]] bool in_thought() const { return place_ == Place::thought; }
  /// Whether there has been nothing but white space.
  [[nodiscard]] bool blank() const { return !has_thought_ && !has_answer_ && !has_call_; }

 private:
  enum class Place : std::uint8_t { answer, thought, call };
  /// How a part of the reply ended: `cut` by the token budget, `whole` by the model, or `closed` by a call's own
  /// marker.
  enum class Ending : std::uint8_t { cut, whole, closed };

  struct CallText {
    std::string source;  // with `kDelimiter`, and with the text of the markers in its strings
    std::string plain;   // without any marker
    bool in_string = false;
  };

  struct OpenCall {
    CallText text;
    bool is_disowned = false;
    /// A call marker inside a string is either text, or a real marker after a lost delimiter. Only the end of the call
    /// shows which. These two members allow the call to be parsed again from the first such marker.
    std::optional<CallText> before_doubt;
    Tokens since_doubt;
  };

  void take_marker(Token marker);
  void take_marker_in_string(Token marker);
  [[nodiscard]] bool has_misread_markers() const;
  void reread_markers();
  void take_text(const std::string& text);
  void weigh_opening(std::string& opening);
  void release_opening();
  void settle_opening();
  void enter(Place place, Ending ending = Ending::whole);
  [[nodiscard]] std::optional<ToolCall> read_call(bool closed) const;
  void end_call(bool closed);
  void add_thought(std::string text);
  void add_answer(Text text);
  void emit(Text text);

  const Tokenizer* tokenizer_;
  Markers markers_;
  ReplyOptions options_;
  Decoder decoder_;
  StopFilter stop_filter_;
  Place place_;
  /// The start of a thought or an answer, held back while it could still be the channel's name or an unmarked call.
  std::optional<std::string> opening_{std::in_place};
  std::vector<TokenOdds> odds_;  // the logprobs of answer tokens that have not reached the stop filter
  std::string thought_;          // the text of the open thought, as emitted so far
  bool holds_line_break_ = false;
  OpenCall call_;
  bool is_rereading_ = false;
  bool has_thought_ = false;
  bool has_answer_ = false;
  bool has_call_ = false;
  std::vector<Event> events_;
};

}  // namespace fresco
