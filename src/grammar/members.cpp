#include "grammar/members.h"

#include <algorithm>

namespace fresco::grammar {
namespace {

constexpr std::size_t kStepsPerMember = 4;
constexpr std::size_t kLinkTestsPerStep = 8;

using Graph = std::vector<std::vector<int>>;

/// A depth-first search from `start`. It calls `enter` on each node that it reaches, and goes on from that node only if
/// `enter` returns true.
template <class Enter>
void spread(const Graph& graph, int start, Enter enter) {
  std::vector<int> pending{start};
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    for (const int target : graph[node]) {
      if (enter(target)) pending.push_back(target);
    }
  }
}

}  // namespace

Members::Members(Plan plan, Effort& effort) : plan_(std::move(plan)), link_of_(plan_.declared.size(), kUnlinked) {
  effort.spend(kStepsPerMember * (plan_.declared.size() + plan_.dependencies.size()));
  if (!plan_.dependencies.empty()) {
    settle_dependencies();
    link_members(effort);
  }
  rank_members();

  const auto [least, most] = plan_.count;
  const auto optional = static_cast<std::int64_t>(cheapest_first_.size());
  const std::int64_t required = required_from_.front().members;
  const std::int64_t shortfall = std::clamp<std::int64_t>(least - required, 0, optional);
  effort.spend(optional * shortfall);  // the most that `distance` does at one position

  // With both bounds, whether some set of linked keys has an allowed size is a knapsack problem.
  const bool can_exceed = plan_.other.rule != kNever ? most != kUnbounded : most < required + optional;
  if (has_links() && shortfall > 1 && can_exceed) {
    effort.reject("has minProperties, maxProperties and dependencies, which cannot be enforced together; drop one");
  }
  highest_count_ = most == kUnbounded ? least : most + 1;
}

/// Whatever a required member needs is required too, and a member that needs an impossible one is impossible.
/// Afterwards, only dependencies between optional members are left.
void Members::settle_dependencies() {
  std::vector<Member>& declared = plan_.declared;
  Graph needs(declared.size());
  Graph needed_by(declared.size());
  for (const auto& [member, needed] : plan_.dependencies) {
    needs[member].push_back(needed);
    needed_by[needed].push_back(member);
  }
  const auto require = [&](int member) { return !std::exchange(declared[member].required, true); };
  const auto forbid = [&](int member) { return std::exchange(declared[member].rule, kNever) != kNever; };
  for (int member = 0; member < std::ssize(declared); ++member) {
    if (declared[member].required) spread(needs, member, require);
    if (declared[member].rule == kNever) spread(needed_by, member, forbid);
  }
  std::erase_if(plan_.dependencies, [&](const auto& dependency) {
    return declared[dependency.first].rule == kNever || declared[dependency.second].required;
  });
}

void Members::link_members(Effort& effort) {
  const auto link_for = [&](int member) {
    if (link_of_[member] != kUnlinked) return link_of_[member];
    if (links_.size() == kMaxLinkedKeys) {
      effort.reject(fmt::format("has dependencies among more than {} optional keys; use fewer", kMaxLinkedKeys));
    }
    const auto link = static_cast<int>(links_.size());
    links_.push_back({member});
    links_.back().needs.set(link);
    link_of_[member] = link;
    return link;
  };
  for (const auto& [member, needed] : plan_.dependencies) {
    const int from = link_for(member);
    const int to = link_for(needed);
    links_[from].needs.set(to);
  }

  // Warshall's transitive closure.
  effort.spend(links_.size() * (links_.size() + sizeof(Link)) / kLinkTestsPerStep);
  for (std::size_t between = 0; between < links_.size(); ++between) {
    for (Link& link : links_) {
      if (link.needs[between]) link.needs |= links_[between].needs;
    }
  }
  for (std::size_t from = 0; from < links_.size(); ++from) {
    for (std::size_t to = 0; to < links_.size(); ++to) links_[to].needed_by[from] = links_[from].needs[to];
  }
}

void Members::rank_members() {
  const auto others = static_cast<int>(plan_.declared.size());
  required_from_.resize(others + 1);
  if (plan_.other.rule != kNever) cheapest_first_.push_back(others);
  for (int index = others; index-- > 0;) {
    const Member& member = plan_.declared[index];
    const Tally own = tally(member, member.required ? 1 : 0);
    const Tally& later = required_from_[index + 1];
    required_from_[index] = {later.members + own.members, later.tokens + own.tokens};
    if (member.required && member.rule == kNever) possible_ = false;
    if (!member.required && member.rule != kNever) cheapest_first_.push_back(index);
  }
  const auto tokens_of = [&](int index) { return index == others ? plan_.other.tokens : plan_.declared[index].tokens; };
  std::ranges::stable_sort(cheapest_first_, {}, tokens_of);

  const auto ranks = static_cast<int>(cheapest_first_.size());
  first_rank_.assign(others + 1, ranks);
  for (int rank = 0; rank < ranks; ++rank) first_rank_[cheapest_first_[rank]] = rank;
  for (int index = others; index-- > 0;) first_rank_[index] = std::min(first_rank_[index], first_rank_[index + 1]);
}

Members::Links Members::after_writing(Links links, int link) const {
  links.closed.set(link);
  links.due = (links.due | links_[link].needs) & ~links.closed;
  return links;
}

Members::Tally Members::tally(const Member& member, std::int64_t times) const {
  return {times, times * (plan_.separator_tokens + member.tokens)};
}

Members::Tally Members::tally(const LinkSet& links) const {
  Tally sum;
  if (!has_links() || links.none()) return sum;
  for (std::size_t link = 0; link < links_.size(); ++link) {
    if (!links[link]) continue;
    sum.members += 1;
    sum.tokens += tally(plan_.declared[links_[link].member]).tokens;
  }
  return sum;
}

int Members::distance_after_member(const Position& at) const { return distance(at, plan_.count.least); }

int Members::distance_before_member(const Position& at) const {
  const int tokens = distance(at, std::max<std::int64_t>(plan_.count.least, std::int64_t{at.count} + 1));
  // A tally counts a separator before each member, but the next member's has been written.
  return tokens >= kFarthest ? tokens : tokens - plan_.separator_tokens;
}

// The choice is greedy. Once the first of the chosen members is written, the same choice gives at most the rest of
// them. So writing a chosen member lowers the distance by at least its tokens, as a way out must.
int Members::distance(const Position& at, std::int64_t least) const {
  Tally total{at.count, 0};
  const auto add = [&](const Tally& more) {
    if (total.members + more.members > plan_.count.most) return false;
    total.members += more.members;
    total.tokens += more.tokens;
    return true;
  };
  if (!possible_ || !add(required_from_[at.next]) || !add(tally(at.links.due))) return kNoWay;

  LinkSet settled = at.links.due | at.links.closed;
  for (int rank = first_rank_[at.next]; rank < std::ssize(cheapest_first_) && total.members < least; ++rank) {
    const int index = cheapest_first_[rank];
    if (index < at.next) continue;
    if (index == std::ssize(plan_.declared)) {
      add(tally(plan_.other, std::min<std::int64_t>(least - total.members, plan_.other_supply)));
    } else if (const int link = link_of_[index]; link == kUnlinked) {
      add(tally(plan_.declared[index]));
    } else if (!settled[link]) {
      const LinkSet& needs = links_[link].needs;
      if (add(tally(needs & ~settled))) settled |= needs;
    }
  }
  return total.members < least ? kNoWay : capped(total.tokens);
}

}  // namespace fresco::grammar
