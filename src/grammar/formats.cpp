#include "grammar/formats.h"

#include <fmt/ranges.h>

namespace fresco::grammar {
namespace {

constexpr std::string_view kHexDigit = R"([\dA-Fa-f])";
constexpr std::string_view kIpv4 = R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

// RFC 3339, without the year 0 and leap seconds, which Python cannot hold.
constexpr std::string_view kDate =
    R"((?!0000)(\d{4}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])))"
    R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kDays = R"((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D))";
constexpr std::string_view kHours = R"((T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)))";

constexpr int kLongestEmail = 254;
constexpr int kLongestHostname = 253;

// Hyphens in a label's third and fourth place announce Punycode, which no regular expression can check.
constexpr std::string_view kLabel = R"((?!..--)[A-Za-z\d]([A-Za-z\d-]{0,61}[A-Za-z\d])?)";
constexpr std::string_view kAtom = R"([\w!#$%&'*+/=?^`{|}~-]+)";

/// RFC 3986, section 3.2.2.
std::string ipv6() {
  constexpr std::string_view kGroup = R"([\dA-Fa-f]{1,4})";
  const auto last_groups = [&](int count) {
    if (count < 2) return std::string(count == 1 ? kGroup : "");
    return fmt::format("({0}:){{{1}}}({0}:{0}|{2})", kGroup, count - 2, kIpv4);
  };
  std::string forms = last_groups(8) + "|::" + last_groups(7);
  for (int before = 1; before <= 7; ++before) {
    forms += fmt::format("|(({0}:){{0,{1}}}{0})?::{2}", kGroup, before - 1, last_groups(7 - before));
  }
  return "(" + forms + ")";
}

/// The characters that RFC 3987 adds to those of a URI.
std::string international_characters() {
  std::string ranges = R"(\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{E1000}-\u{EFFFD})";
  for (int plane = 1; plane <= 0xD; ++plane) ranges += fmt::format(R"(\u{{{0:X}0000}}-\u{{{0:X}FFFD}})", plane);
  return ranges;
}

/// RFC 3986, sections 3 and 4.1, without addresses in brackets. `letters` are more characters that need no escape.
std::string uri(bool may_be_relative, std::string_view letters = {}) {
  const auto run = [&](std::string_view more) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}{}-]|%[\dA-Fa-f]{{2}})*)", more, letters);
  };
  const std::string scheme = R"([A-Za-z][A-Za-z\d+.-]*:)";
  const std::string start = may_be_relative ? fmt::format("({}|(?![^/?#]*:))", scheme) : scheme;
  const std::string authority = fmt::format(R"(//({}@)?{}(:\d*)?)", run(":"), run(""));
  const std::string path = run(":@/");
  const std::string query = run(":@/?");
  return fmt::format(R"({0}({1}(/{2})?|(?!//){2})(\?{3})?(#{3})?)", start, authority, path, query);
}

/// RFC 6570, section 2.
std::string uri_template() {
  constexpr std::string_view kEscape = R"(%[\dA-Fa-f]{2})";
  const std::string variable = fmt::format(R"((\w|{0})(\.?(\w|{0}))*(:[1-9]\d{{0,2}}|\*)?)", kEscape);
  return fmt::format(R"(([\w!#$&(-/:;=?@[\]~{0}]|{1}|\{{[+#./;?&]?{2}(,{2})*\}})*)", international_characters(),
                     kEscape, variable);
}

/// Matches two digits with `glue` between them, of which the second is not the smaller.
std::string ordered_digits(char glue) {
  std::vector<std::string> pairs;
  for (int low = 0; low <= 9; ++low) pairs.push_back(fmt::format("{0}{1}[{0}-9]", low, glue));
  return fmt::format("{}", fmt::join(pairs, "|"));
}

/// Matches regular expressions that both ECMA-262 and Python can read. A DFA needs states for each level of groups, and
/// inside each level for every pair of bounds that must be in order. So the depth and the pairs are both limited.
std::string regular_expression() {
  constexpr int kLevels = 3;
  constexpr std::string_view kPlain = R"([^$(-+?[-^{-}])";
  constexpr std::string_view kEscape = R"(\\([dDwWsSfnrtv$(-+./?[-^{-}]|(x|u[\dA-Fa-f]{2})[\dA-Fa-f]{2}))";
  constexpr std::string_view kLetters = "a-[a-z]|[a-z]-z|[a-m]-[m-z]|A-[A-Z]|[A-Z]-Z|[A-M]-[M-Z]";
  constexpr std::string_view kWideCounts = R"(\d{1,3},?|\d,[1-9]\d\d?|\d\d,[1-9]\d\d|10,[1-9]\d|1\d,[2-9]\d)";

  const std::string member = fmt::format(R"([^[\]\\-]|\\-|{}|{}|{})", kEscape, kLetters, ordered_digits('-'));
  const std::string character_class = fmt::format(R"(\[(\^|(?!\^))(?!\])-?({})*-?\])", member);
  const std::string quantifier = fmt::format(R"((([*+?]|\{{({}|{})\}})\??)?)", kWideCounts, ordered_digits(','));
  std::string groups;
  std::string expression;
  for (int level = 0; level <= kLevels; ++level) {
    expression = fmt::format(R"((({}|{}|{}{}){}|[$^|]|\\[bB])*)", kPlain, kEscape, character_class, groups, quantifier);
    groups = fmt::format(R"(|\((\?[:=!])?{}\))", expression);
  }
  return expression;
}

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", kHexDigit, version, variant);
}

std::map<std::string, Format> list_formats() {
  constexpr std::string_view kPointer = "(/([^/~]|~[01])*)*";
  std::map<std::string, Format> known{
      {"date", {std::string(kDate)}},
      {"date-time", {fmt::format("{}[Tt]{}", kDate, kTime)}},
      {"duration", {fmt::format(R"(P({0}{1}?|{1}|\d+W))", kDays, kHours)}},
      {"email", {fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", kAtom, kLabel), kLongestEmail}},
      {"hostname", {fmt::format(R"({0}(\.{0})*)", kLabel), kLongestHostname}},
      {"ipv4", {std::string(kIpv4)}},
      {"ipv6", {ipv6()}},
      {"iri", {uri(false, international_characters())}},
      {"iri-reference", {uri(true, international_characters())}},
      {"json-pointer", {std::string(kPointer)}},
      {"regex", {regular_expression()}},
      {"relative-json-pointer", {fmt::format(R"((0|[1-9]\d*)(#|{}))", kPointer)}},
      {"time", {std::string(kTime)}},
      {"uri", {uri(false)}},
      {"uri-reference", {uri(true)}},
      {"uri-template", {uri_template()}},
      {"uuid", {uuid(kHexDigit, kHexDigit)}},
  };
  // Pydantic's names for the versions of RFC 9562.
  for (int version = 1; version <= 8; ++version) {
    known[fmt::format("uuid{}", version)] = {uuid(std::to_string(version), "[89ABab]")};
  }
  return known;
}

}  // namespace

const std::map<std::string, Format>& formats() {
  static const std::map<std::string, Format> known = list_formats();
  return known;
}

}  // namespace fresco::grammar
