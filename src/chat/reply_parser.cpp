#include "chat/reply_parser.h"

#include <utility>

#include "base/text.h"

namespace fresco {
namespace {

template <class Kind>
void append(std::vector<Event>& events, const std::string& text) {
  if (events.empty() || !std::holds_alternative<Kind>(events.back())) events.emplace_back(Kind{});
  std::get<Kind>(events.back()).text += text;
}

}  // namespace

ReplyParser::ReplyParser(const Tokenizer& tokenizer, bool starts_in_thought)
    : tokenizer_(&tokenizer), markers_(tokenizer), decoder_(tokenizer), in_thought_(starts_in_thought) {}

std::vector<Event> ReplyParser::push(std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (token == markers_.open_channel) {
      open_thought();
    } else if (token == markers_.close_channel) {
      close_thought();
    } else if (tokenizer_->piece(token).kind != Tokenizer::Piece::Kind::marker) {
      take(decoder_.push(token));
    }
  }
  return std::exchange(events_, {});
}

std::vector<Event> ReplyParser::finish(FinishReason reason) {
  take(decoder_.flush());
  if (!in_thought_) release_name();
  if (reason == FinishReason::stop && !has_answer_ && !trim(open_thought_).empty()) {
    append<Text>(events_, open_thought_);
  }
  return std::exchange(events_, {});
}

void ReplyParser::open_thought() {
  take(decoder_.flush());
  release_name();
  in_thought_ = true;
  expects_name_ = true;
}

void ReplyParser::close_thought() {
  take(decoder_.flush());
  if (trim(name_) == trim(kThoughtName)) name_.clear();
  release_name();
  in_thought_ = false;
  open_thought_.clear();
}

void ReplyParser::take(const std::string& text) {
  if (!expects_name_) {
    emit(text);
    return;
  }
  name_ += text;
  if (in_thought_ && name_.starts_with(kThoughtName)) {
    name_.erase(0, kThoughtName.size());
    release_name();
  } else if (!kThoughtName.starts_with(name_)) {
    release_name();
  }
}

void ReplyParser::release_name() {
  expects_name_ = false;
  emit(std::exchange(name_, {}));
}

void ReplyParser::emit(const std::string& text) {
  if (text.empty()) return;
  (in_thought_ ? has_thought_ : has_answer_) |= !trim(text).empty();
  if (in_thought_) {
    open_thought_ += text;
    append<Reasoning>(events_, text);
  } else {
    append<Text>(events_, text);
  }
}

}  // namespace fresco
