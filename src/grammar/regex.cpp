// Thompson's construction builds an NFA, and the subset construction makes that a DFA.
//
// A lookahead is compiled on its own, to the DFA of the language that the rest of the text must be in. A thread of the
// NFA that passes the lookahead carries a state of that DFA along, as an *obligation*, and accepts only if all of its
// obligations do.
#include "grammar/regex.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "grammar/regex_parser.h"
#include "grammar/step_costs.h"

namespace fresco::grammar {
namespace {

using Kind = Regex::Kind;

constexpr std::size_t kCutsPerStep = 8;

/// Whether the state accepts, and loops on all characters. Those are two ranges, one on each side of the surrogates.
bool accepts_everything(const Dfa& dfa, int state) {
  const std::vector<Dfa::Edge>& edges = dfa.states[state].edges;
  return dfa.accepts(state) && edges.size() == 2 && edges[0].target == state && edges[1].target == state &&
         CharSet{edges[0].characters, edges[1].characters} == cut_alphabet({});
}

class Nfa {
 public:
  struct Ends {
    bool open_start = false;  // whether any text may come before the match
    bool open_end = false;
    bool at_start = true;  // whether `^` holds at the first character
  };

  /// A lookahead's DFA, and the state that it has reached.
  using Obligation = std::pair<const Dfa*, int>;
  struct Thread {
    int node;
    std::vector<Obligation> obligations;  // sorted

    auto operator<=>(const Thread&) const = default;
  };
  using Threads = std::vector<Thread>;

  Nfa(const Regex& regex, const Ends& ends, Effort& effort) : ends_(ends), effort_(effort) {
    add({ends.open_end ? &anything_ : &nothing_, kFinal});
    entry_ = build(regex, kFinal);
    if (ends.open_start) entry_ = loop(anything_, entry_);
  }

  Dfa determinise() { return explore(closure({{entry_}}, ends_.at_start), *this, effort_); }

  static bool accepts(const Threads& threads) {
    return std::ranges::any_of(threads, [](const Thread& thread) {
      return thread.node == kFinal && std::ranges::all_of(thread.obligations, [](const Obligation& kept) {
               return kept.first->accepts(kept.second);
             });
    });
  }

  std::optional<Threads> next(const Threads& threads, char32_t character) {
    effort_.spend(threads.size() / kTransitionsPerStep);
    Threads moved;
    for (const Thread& thread : threads) {
      const Node& node = nodes_[thread.node];
      if (!contains(node.regex->characters, character)) continue;
      effort_.spend(thread.obligations.size());
      Thread to{node.next};
      const auto holds = [&](const Obligation& old) {
        return oblige(to, *old.first, old.first->next(old.second, character));
      };
      if (std::ranges::all_of(thread.obligations, holds)) moved.push_back(std::move(to));
    }
    return moved.empty() ? std::nullopt : std::optional(closure(std::move(moved), false));
  }

  void add_cuts(const Threads& threads, std::vector<char32_t>& cuts) const {
    for (const Thread& thread : threads) {
      const std::size_t before = cuts.size();
      for (const CharRange& range : nodes_[thread.node].regex->characters) {
        cuts.insert(cuts.end(), {range.first, range.last + 1});
      }
      for (const auto& [dfa, state] : thread.obligations) dfa->add_cuts(state, cuts);
      effort_.spend((cuts.size() - before) / kCutsPerStep);
    }
  }

 private:
  static constexpr int kFinal = 0;

  struct Node {
    const Regex* regex;  // characters or an assertion; null for a fork
    int next;
    int other = 0;
  };

  int add(const Node& node) {
    nodes_.push_back(node);
    return static_cast<int>(nodes_.size()) - 1;
  }

  /// Gives the node that matches `regex`, and then goes on to `next`.
  int build(const Regex& regex, int next) {
    effort_.spend(1);
    if (regex.kind == Kind::sequence) {
      for (const Regex& part : std::views::reverse(regex.parts)) next = build(part, next);
      return next;
    }
    if (regex.kind == Kind::choice) {
      int entry = build(regex.parts.front(), next);
      for (const Regex& part : std::views::drop(regex.parts, 1)) entry = add({nullptr, build(part, next), entry});
      return entry;
    }
    if (regex.kind != Kind::repeat) return add({&regex, next});
    const auto [least, most] = regex.count;
    int entry = most == kUnbounded ? loop(regex.parts.front(), next) : next;
    const int optional = most == kUnbounded ? 0 : most - least;
    for (int i = 0; i < optional; ++i) entry = add({nullptr, build(regex.parts.front(), entry), next});
    for (int i = 0; i < least; ++i) entry = build(regex.parts.front(), entry);
    return entry;
  }

  int loop(const Regex& body, int next) {
    const int fork = add({nullptr, next});
    const int entry = build(body, fork);
    nodes_[fork].other = entry;
    return fork;
  }

  /// Adds an obligation to the thread, unless every text meets it. Returns false if no text can meet it.
  static bool oblige(Thread& thread, const Dfa& dfa, int state) {
    if (state == Dfa::kDead) return false;
    const auto place = std::ranges::lower_bound(thread.obligations, Obligation{&dfa, state});
    const bool known = place != thread.obligations.end() && *place == Obligation{&dfa, state};
    if (!known && !accepts_everything(dfa, state)) thread.obligations.insert(place, {&dfa, state});
    return true;
  }

  const Dfa& rest_allowed_by(const Regex& lookahead, bool at_start) {
    const auto [entry, is_new] = lookaheads_.try_emplace({&lookahead, at_start});
    if (is_new) {
      entry->second = Nfa(lookahead.parts.front(), {.open_end = true, .at_start = at_start}, effort_).determinise();
      if (lookahead.kind == Kind::not_ahead) entry->second = subtract(of_length({}, effort_), entry->second, effort_);
    }
    return entry->second;
  }

  /// The epsilon closure. It follows forks and assertions, up to the threads that wait for a character.
  Threads closure(Threads pending, bool at_start) {
    std::set<Thread> seen;
    Threads waiting;
    while (!pending.empty()) {
      Thread thread = std::move(pending.back());
      pending.pop_back();
      effort_.spend(1 + thread.obligations.size());
      if (!seen.insert(thread).second) continue;
      // Once the match is complete and any text may follow it, the other threads no longer matter.
      if (thread.node == kFinal && thread.obligations.empty() && ends_.open_end) return {thread};
      const Node node = nodes_[thread.node];
      if (node.regex != nullptr && node.regex->kind == Kind::characters) {
        waiting.push_back(std::move(thread));
        continue;
      }
      thread.node = node.next;
      if (node.regex == nullptr) {
        pending.push_back({node.other, thread.obligations});
      } else if (node.regex->kind == Kind::start) {
        if (!at_start) continue;
      } else {
        const Dfa& rest = rest_allowed_by(*node.regex, at_start);
        if (!oblige(thread, rest, rest.start())) continue;
      }
      pending.push_back(std::move(thread));
    }
    std::ranges::sort(waiting);
    return waiting;
  }

  const Regex anything_{Kind::characters, complement({})};
  const Regex nothing_{Kind::characters};
  Ends ends_;
  Effort& effort_;
  std::vector<Node> nodes_;
  int entry_ = kFinal;
  std::map<std::pair<const Regex*, bool>, Dfa> lookaheads_;
};

}  // namespace

Dfa compile_regex(std::string_view text, Match match, Effort& effort) {
  const Regex regex = parse_regex(text, effort);
  const bool open = match == Match::anywhere;
  return Nfa(regex, {.open_start = open, .open_end = open}, effort).determinise();
}

}  // namespace fresco::grammar
