#include "grammar/path_search.h"

#include <algorithm>
#include <limits>

namespace fresco::grammar {
namespace {

constexpr std::size_t kBeamWidth = 8;
/// A route that costs this much more than the best is given up.
constexpr float kBeamSpread = 40;
/// Once a search has made its automaton grow by this much, it follows only its best route.
constexpr std::size_t kMaxGrowthBytes = 16U << 20U;

/// The extra cost of a token that is not among a row's options, on top of the cost of the last option. White space
/// changes no value, so it is the better way to pass a row that does not fit.
constexpr float kSpaceCost = 1;
constexpr float kWayOutCost = 4;

/// Models like to write a few words, or open a code fence, before the JSON. Replacing those by spaces is nearly free,
/// so that the route neither ends before the JSON nor takes the words into a string.
constexpr float kMarginCost = 0.25F;
/// Costs count this many times inside a tool's name, so that mending a call's arguments is cheaper than calling another
/// tool.
constexpr float kToolNameWeight = 16;

struct Node {
  Automaton::State state;
  Stretch stretch = Stretch::body;
  float cost = 0;
  int parent = -1;
  Token token = 0;
};

Stretch stretch_after(Stretch stretch, std::string_view symbols) {
  if (stretch == Stretch::tool_name) {
    const bool opens_arguments = symbols.find_first_of("{(") != std::string_view::npos;
    return opens_arguments ? Stretch::body : stretch;
  }
  if (symbols == kOpenCall) return Stretch::tool_name;
  return stretch == Stretch::margin && is_white_space(symbols) ? stretch : Stretch::body;
}

class Search {
 public:
  Search(Automaton& automaton, const Lexicon& lexicon, const Start& start)
      : automaton_(automaton),
        lexicon_(lexicon),
        nodes_{{start.state, start.stretch}},
        size_limit_(automaton.size() + kMaxGrowthBytes) {}

  /// Costs only rise, so once the best route has ended, no other can overtake it.
  [[nodiscard]] bool finished() const { return automaton_.accepts(nodes_[beam_].state); }

  void advance(const RowOptions& row, int tokens_left) {
    most_cost_ = std::numeric_limits<float>::infinity();
    model_has_ended_ |= lexicon_.symbols(row.front().token) == kEnd;
    for (std::size_t index = beam_; index < nodes_.size(); ++index) extend_route(index, row, tokens_left);
    select_beam();
  }

  [[nodiscard]] Route best() const {
    Route route{.end = nodes_[beam_].state, .met_budget = met_budget_};
    for (const Node* node = &nodes_[beam_]; node->parent >= 0; node = &nodes_[node->parent]) {
      route.tokens.push_back(node->token);
    }
    std::ranges::reverse(route.tokens);
    return route;
  }

 private:
  static constexpr int kNowhere = -1;

  /// Offers as candidates all the ways to extend one route of the beam by a token.
  void extend_route(std::size_t index, const RowOptions& row, int tokens_left) {
    const Node& node = nodes_[index];
    if (automaton_.accepts(node.state)) {
      keep(node);
      return;
    }
    const float weight = node.stretch == Stretch::tool_name ? kToolNameWeight : 1;
    const auto extend = [&](Token token, float added) {
      const float cost = node.cost + weight * added;
      if (cost > most_cost_) return;
      const std::string_view symbols = lexicon_.symbols(token);
      const Automaton::State state = automaton_.next(node.state, symbols);
      if (state == Automaton::kDead) return;
      if (automaton_.distance(state) > tokens_left) {
        met_budget_ = true;
        return;
      }
      keep({state, stretch_after(node.stretch, symbols), cost, static_cast<int>(index), token});
    };
    const float unlisted = row.back().cost;
    // White space lets a route wait for the model's next valid token. Past the model's stop token none will come, and
    // waiting would only use up the budget.
    for (const Option& option : row) {
      if (!model_has_ended_ || !is_white_space(lexicon_.symbols(option.token))) extend(option.token, option.cost);
    }
    if (!model_has_ended_) extend(space_, node.stretch == Stretch::margin ? kMarginCost : unlisted + kSpaceCost);
    extend(automaton_.way_out(node.state), unlisted + kWayOutCost);
  }

  /// Makes the cheapest candidates the next beam.
  void select_beam() {
    const std::size_t width = automaton_.size() > size_limit_ ? 1 : kBeamWidth;
    for (const Node& node : next_) places_[node.state] = kNowhere;
    std::ranges::sort(next_, {}, [](const Node& node) { return std::tuple(node.cost, node.parent, node.token); });
    beam_ = nodes_.size();
    std::copy_n(next_.begin(), std::min(width, next_.size()), std::back_inserter(nodes_));
    next_.clear();
  }

  /// Adds a candidate for the next row. Of the candidates that reach one state, only the cheapest is kept.
  void keep(const Node& node) {
    most_cost_ = std::min(most_cost_, node.cost + kBeamSpread);
    if (node.state >= std::ssize(places_)) places_.resize(node.state + 1, kNowhere);
    int& place = places_[node.state];
    if (place == kNowhere) {
      place = static_cast<int>(next_.size());
      next_.push_back(node);
    } else if (node.cost < next_[place].cost) {
      next_[place] = node;
    }
  }

  Automaton& automaton_;
  const Lexicon& lexicon_;
  Token space_ = lexicon_.token(" ");
  std::vector<Node> nodes_;  // the beams of all rows so far, each sorted by cost
  std::size_t beam_ = 0;     // where the last row's beam starts in `nodes_`
  std::vector<Node> next_;   // the candidates for the next beam
  std::vector<int> places_;  // for each state, the index of its candidate in `next_`
  float most_cost_ = 0;      // a candidate that costs more is given up
  std::size_t size_limit_;
  bool met_budget_ = false;
  bool model_has_ended_ = false;  // whether a stop token has been the argmax of some row so far
};

}  // namespace

Route find_route(Automaton& automaton, const Lexicon& lexicon, const Start& start, std::span<const RowOptions> rows,
                 int tokens_left) {
  Search search(automaton, lexicon, start);
  for (const RowOptions& row : rows) {
    if (search.finished()) break;
    tokens_left -= 1;
    search.advance(row, tokens_left);
  }
  return search.best();
}

}  // namespace fresco::grammar
