#include "chat/reply_parser.h"

#include <algorithm>

#include "base/text.h"
#include "chat/call_parser.h"

namespace fresco {
namespace {

/// Returns the last event if it is of this kind, and otherwise appends a new one.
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
  if (call_.before_doubt) call_.since_doubt.push_back(token);
  if (tokenizer_->piece(token).kind == Tokenizer::Piece::Kind::marker) {
    take_marker(token);
    return;
  }
  if (odds && place_ == Place::answer) odds_.push_back(std::move(*odds));
  take_text(decoder_.push(token));
}

FinishReason ReplyParser::finish(FinishReason reason) {
  end_character();
  if (reason == FinishReason::stop && has_misread_markers()) reread_markers();
  settle_opening();
  const std::string unclosed_thought = thought_;
  enter(Place::answer, reason == FinishReason::stop ? Ending::whole : Ending::cut);
  if (reason == FinishReason::stop && !has_answer_ && !has_call_ && !trim(unclosed_thought).empty()) {
    add_answer({unclosed_thought});
  }
  emit(stop_filter_.flush());
  if (reason != FinishReason::stop && !ended()) return reason;
  return has_call_ ? FinishReason::tool_calls : FinishReason::stop;
}

void ReplyParser::take_marker(Token marker) {
  const bool in_string = place_ == Place::call && call_.text.in_string;
  const bool is_call_marker = marker == markers_.open_call || marker == markers_.close_call;
  const bool is_channel_marker = marker == markers_.open_channel || marker == markers_.close_channel;
  if (!is_call_marker && !is_channel_marker && marker != markers_.quote && !in_string) return;
  end_character();
  if (marker == markers_.quote) {
    if (place_ != Place::call) return;
    call_.text.source += kDelimiter;
    call_.text.in_string = !in_string;
  } else if (in_string && !(is_rereading_ && is_call_marker)) {
    take_marker_in_string(marker);
  } else if (has_misread_markers()) {
    reread_markers();
  } else if (marker == markers_.open_channel) {
    enter(Place::thought);
  } else if (marker == markers_.open_call) {
    enter(Place::call);
  } else if (marker == markers_.close_channel) {
    if (opening_ && trim(*opening_) == trim(kThoughtName)) opening_.reset();  // even without its opening marker
    enter(Place::answer);
  } else if (place_ == Place::call) {
    enter(Place::answer, Ending::closed);
  }
}

void ReplyParser::take_marker_in_string(Token marker) {
  if (!call_.before_doubt && (marker == markers_.open_call || marker == markers_.close_call)) {
    call_.before_doubt = call_.text;
    call_.since_doubt = {marker};
  }
  call_.text.source += tokenizer_->piece(marker).bytes;
}

/// Whether the finished call shows that the call markers inside its strings were real markers, not text.
bool ReplyParser::has_misread_markers() const {
  return call_.before_doubt && (call_.text.in_string || !read_call(false));
}

// Parses the call again from its first doubtful marker, now taking such markers as real. This keeps a call that lost a
// string delimiter from swallowing the calls after it.
void ReplyParser::reread_markers() {
  const Tokens tokens = std::exchange(call_.since_doubt, {});
  call_.text = std::exchange(call_.before_doubt, std::nullopt).value_or(CallText{});
  is_rereading_ = true;
  for (const Token token : tokens) push(token);
  end_character();
  is_rereading_ = false;
}

void ReplyParser::take_text(const std::string& text) {
  if (text.empty()) return;
  if (place_ == Place::call) {
    call_.text.source += text;
    call_.text.plain += text;
  } else if (opening_) {
    *opening_ += text;
    weigh_opening(*opening_);
  } else if (place_ == Place::thought) {
    add_thought(text);
  } else {
    add_answer({text, std::exchange(odds_, {})});
  }
}

// Decides whether the held text is the thought channel's name, a call that lost its marker, or ordinary text. The text
// stays held while it could still become one of the first two.
void ReplyParser::weigh_opening(std::string& opening) {
  if (place_ == Place::thought && opening.starts_with(kThoughtName)) {
    opening.erase(0, kThoughtName.size());
    release_opening();
    return;
  }
  bool undecided = kThoughtName.starts_with(opening);
  for (const std::string& tool : options_.tools.allowed()) {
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

/// Releases the held opening, because the current thought or answer has ended.
void ReplyParser::settle_opening() {
  if (place_ == Place::thought && opening_ && trim(*opening_) == trim(kThoughtName)) opening_.reset();
  release_opening();
}

void ReplyParser::enter(Place place, Ending ending) {
  const bool whole = ending != Ending::cut;
  settle_opening();
  odds_.clear();
  if (place_ == Place::call && whole) end_call(ending == Ending::closed);
  call_ = {};
  if (place != Place::answer) emit(stop_filter_.flush());
  if (options_.inline_thought && !thought_.empty() && whole) emit({"\n" + std::string(kCloseChannel)});
  thought_.clear();
  holds_line_break_ = false;
  place_ = place;
  if (place != Place::call) opening_.emplace();
}

std::optional<ToolCall> ReplyParser::read_call(bool closed) const {
  const std::string_view source = call_.text.source;
  const std::size_t opener = source.find_first_of(ToolNames::kOpeners);
  if (opener == std::string_view::npos) return {};
  std::optional<std::string> tool = options_.tools.read_head(source.substr(0, opener));
  if (!tool || (options_.admits && !options_.admits(*tool, source.substr(opener)))) return {};
  std::optional<std::string> arguments = parse_arguments(source.substr(opener), closed);
  if (!arguments) return {};
  return ToolCall{std::move(*tool), std::move(*arguments)};
}

void ReplyParser::end_call(bool closed) {
  if (call_.is_disowned) return;
  if (std::optional<ToolCall> call = read_call(closed)) {
    has_call_ = true;
    events_.emplace_back(std::move(*call));
  } else if (!options_.drops_unreadable_calls) {
    add_answer({call_.text.plain});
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
