#include "chat/reply_parser.h"

#include <algorithm>

#include "base/text.h"
#include "chat/call_parser.h"

namespace fresco {
namespace {

/// The last event if it is of this kind, or else a new one.
template <class Kind>
Kind& last_of(std::vector<Event>& events) {
  if (events.empty() || !std::holds_alternative<Kind>(events.back())) events.emplace_back(Kind{});
  return std::get<Kind>(events.back());
}

}  // namespace

ReplyParser::ReplyParser(const Tokenizer& tokenizer, ReplyOptions options)
    : tokenizer_(&tokenizer),
      markers_(tokenizer),
      options_(std::move(options)),
      decoder_(tokenizer),
      stop_filter_(options_.stops),
      place_(options_.starts_in_thought ? Place::thought : Place::answer) {}

void ReplyParser::push(Token token, std::optional<TokenOdds> odds) {
  if (ended()) return;
  if (tokenizer_->piece(token).kind == Tokenizer::Piece::Kind::marker) {
    take_marker(token);
    return;
  }
  if (odds && place_ == Place::answer) odds_.push_back(std::move(*odds));
  take_text(decoder_.push(token));
}

FinishReason ReplyParser::finish(FinishReason reason) {
  end_character();
  settle_opening();
  const std::string unclosed_thought = thought_;
  enter(Place::answer, reason == FinishReason::stop);
  if (reason == FinishReason::stop && !has_answer_ && !has_call_ && !trim(unclosed_thought).empty()) {
    add_answer({unclosed_thought});
  }
  emit(stop_filter_.flush());
  if (reason != FinishReason::stop && !ended()) return reason;
  return has_call_ ? FinishReason::tool_calls : FinishReason::stop;
}

void ReplyParser::take_marker(Token marker) {
  const bool in_string = place_ == Place::call && call_.in_string;
  const bool has_meaning = marker == markers_.open_channel || marker == markers_.close_channel ||
                           marker == markers_.open_call || marker == markers_.close_call || marker == markers_.quote;
  if (!has_meaning && !in_string) return;
  end_character();
  if (marker == markers_.quote) {
    if (place_ != Place::call) return;
    call_.source += kDelimiter;
    call_.in_string = !call_.in_string;
  } else if (in_string) {
    call_.source += tokenizer_->piece(marker).bytes;
  } else if (marker == markers_.open_channel) {
    enter(Place::thought);
  } else if (marker == markers_.open_call) {
    enter(Place::call);
  } else if (marker == markers_.close_channel) {
    if (opening_ && trim(*opening_) == trim(kThoughtName)) opening_.reset();  // even without its opening marker
    enter(Place::answer);
  } else if (place_ == Place::call) {
    enter(Place::answer);
  }
}

void ReplyParser::take_text(const std::string& text) {
  if (text.empty()) return;
  if (place_ == Place::call) {
    call_.source += text;
    call_.plain += text;
  } else if (opening_) {
    *opening_ += text;
    weigh_opening(*opening_);
  } else if (place_ == Place::thought) {
    add_thought(text);
  } else {
    add_answer({text, std::exchange(odds_, {})});
  }
}

void ReplyParser::weigh_opening(std::string& opening) {
  if (place_ == Place::thought && opening.starts_with(kThoughtName)) {
    opening.erase(0, kThoughtName.size());
    release_opening();
    return;
  }
  bool undecided = kThoughtName.starts_with(opening);
  for (const std::string& tool : options_.tools) {
    if (place_ != Place::answer || !options_.unmarked_calls) break;
    const std::string start = "call:" + tool + "{";
    if (opening.starts_with(start)) {
      emit(stop_filter_.flush());
      place_ = Place::call;
      release_opening();
      return;
    }
    undecided |= start.starts_with(opening);
  }
  if (!undecided) release_opening();
}

void ReplyParser::release_opening() { take_text(std::exchange(opening_, std::nullopt).value_or("")); }

/// No more of this part will come.
void ReplyParser::settle_opening() {
  if (place_ == Place::thought && opening_ && trim(*opening_) == trim(kThoughtName)) opening_.reset();
  release_opening();
}

/// Ends the current part, which is `whole` unless the budget cut it.
void ReplyParser::enter(Place place, bool whole) {
  settle_opening();
  odds_.clear();
  if (place_ == Place::call && whole) end_call();
  call_ = {};
  if (place != Place::answer) emit(stop_filter_.flush());
  if (options_.inline_thought && !thought_.empty() && whole) emit({"\n" + std::string(kCloseChannel)});
  thought_.clear();
  holds_line_break_ = false;
  place_ = place;
  if (place != Place::call) opening_.emplace();
}

void ReplyParser::end_call() {
  std::optional<ToolCall> call = options_.tools.empty() ? std::nullopt : parse_call(call_.source);
  if (call) {
    has_call_ = true;
    events_.emplace_back(std::move(*call));
  } else {
    add_answer({call_.plain});
  }
}

// A thought's last line break belongs to the format: the template adds it again when the thought is sent back.
void ReplyParser::add_thought(std::string text) {
  if (holds_line_break_) text.insert(0, "\n");
  holds_line_break_ = text.ends_with('\n');
  if (holds_line_break_) text.pop_back();
  if (text.empty()) return;
  has_thought_ |= !trim(text).empty();
  if (!options_.inline_thought) {
    last_of<Reasoning>(events_).text += text;
  } else {
    emit({thought_.empty() ? std::string(kOpenChannel).append(kThoughtName) + text : text});
  }
  thought_ += text;
}

void ReplyParser::add_answer(Text text) {
  if (options_.drops_margin && !has_answer_ && trim(text.text).empty()) return;
  has_answer_ |= !trim(text.text).empty();
  emit(stop_filter_.push(std::move(text)));
}

void ReplyParser::emit(Text text) {
  if (text.text.empty()) return;
  Text& last = last_of<Text>(events_);
  last.text += text.text;
  std::ranges::move(text.odds, std::back_inserter(last.odds));
}

}  // namespace fresco
