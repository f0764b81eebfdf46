#pragma once

#include <bitset>
#include <utility>
#include <vector>

#include "grammar/dfa.h"
#include "grammar/rule_id.h"

namespace fresco::grammar {

/// How many optional keys of one object may be named by its dependencies.
inline constexpr std::size_t kMaxLinkedKeys = 1024;

/// The rule for an object's members: the declared ones in order, and then any others.
///
/// Which member may come next depends on how many were written, and on which. A rule for each such case would take
/// exponential space. So the parser carries a `Position`, and this class says where it can go from there.
class Members {
 public:
  struct Member {
    RuleId rule = kNever;  ///< Matches the key and its value.
    int tokens = 0;        ///< The rule's distance.
    bool required = false;
  };

  struct Plan {
    std::vector<Member> declared;
    /// If the first of two declared members is present, the second must be.
    std::vector<std::pair<int, int>> dependencies;
    Member other;                   ///< Any member that is not declared.
    int other_supply = kUnbounded;  ///< At least this many undeclared keys exist.
    Count count;                    ///< Bounds the number of all members.
    RuleId separator = kEmpty;
    int separator_tokens = 0;
  };

  /// A member is *linked* if it is optional and a dependency names it. This set has a bit for each linked member.
  using LinkSet = std::bitset<kMaxLinkedKeys>;

  /// What the members so far imply for those to come.
  struct Links {
    LinkSet due;     ///< The members that must still be written.
    LinkSet closed;  ///< The members that were passed, or that need one that was left out.

    bool operator==(const Links&) const = default;
  };

  struct Position {
    int next = 0;  ///< The first declared member that has not been passed.
    /// The members written so far. It saturates where no bound tells counts apart.
    int count = 0;
    Links links;
  };

  Members(Plan plan, Effort& effort);

  [[nodiscard]] RuleId separator() const { return plan_.separator; }
  [[nodiscard]] std::size_t optional_members() const { return cheapest_first_.size(); }
  [[nodiscard]] bool has_links() const { return !links_.empty(); }

  /// The distance just after a member, or `kNoWay`. It is 0 if the object may end here.
  [[nodiscard]] int distance_after_member(const Position& at) const;
  /// The distance at a place where a member has to come next, as after a comma.
  [[nodiscard]] int distance_before_member(const Position& at) const;

  /// Calls `visit(rule, position)` for each member that may come next, with the position after it. The caller must
  /// check that the object can be finished from there.
  template <class Visit>
  void for_each_next(Position at, Visit visit) const {
    at.count = std::min(at.count + 1, highest_count_);
    for (int index = at.next; index < std::ssize(plan_.declared); ++index) {
      at.next = index + 1;
      const Member& member = plan_.declared[index];
      const int link = link_of_[index];
      if (link == kUnlinked) {
        if (member.rule != kNever) visit(member.rule, at);
        if (member.required) return;
        continue;
      }
      if (at.links.closed[link]) continue;
      visit(member.rule, Position{at.next, at.count, after_writing(at.links, link)});
      if (at.links.due[link]) return;
      at.links.closed |= links_[link].needed_by;
    }
    if (plan_.other.rule != kNever) visit(plan_.other.rule, at);
  }

 private:
  static constexpr int kUnlinked = -1;

  /// A linked member. Both sets are transitive closures, and hold the member itself.
  struct Link {
    int member;
    LinkSet needs;
    LinkSet needed_by;
  };

  /// The size of a group of members.
  struct Tally {
    std::int64_t members = 0;
    std::int64_t tokens = 0;  // with a separator before each
  };

  void settle_dependencies();
  void link_members(Effort& effort);
  void rank_members();

  [[nodiscard]] Links after_writing(Links links, int link) const;
  [[nodiscard]] Tally tally(const Member& member, std::int64_t times = 1) const;
  [[nodiscard]] Tally tally(const LinkSet& links) const;
  /// The tokens for the members that are required or due, and for the cheapest optional ones that bring the object up
  /// to `least` members.
  [[nodiscard]] int distance(const Position& at, std::int64_t least) const;

  Plan plan_;
  bool possible_ = true;
  int highest_count_ = 0;     // `Position::count` saturates here
  std::vector<int> link_of_;  // by declared member
  std::vector<Link> links_;
  std::vector<Tally> required_from_;  // for each position, the required members from there on
  // The indices of the optional members, sorted by tokens. The index after the last declared member stands for all
  // undeclared ones.
  std::vector<int> cheapest_first_;
  // For each position, the first entry of `cheapest_first_` that has not been passed.
  std::vector<int> first_rank_;
};

}  // namespace fresco::grammar
