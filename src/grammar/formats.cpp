#include "grammar/formats.h"

namespace fresco::grammar {
namespace {

constexpr std::string_view kIpv4 = R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

// RFC 3339, without the year 0 and leap seconds, which Python cannot hold.
constexpr std::string_view kDate =
    R"((?!0000)(\d{4}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])))"
    R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kDays = R"((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D))";
constexpr std::string_view kHours = R"((T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)))";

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

/// RFC 3986, section 3, without addresses in brackets.
std::string uri() {
  const auto run = [](std::string_view more) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}-]|%[\dA-Fa-f]{{2}})*)", more);
  };
  return fmt::format(R"([A-Za-z][A-Za-z\d+.-]*:(//({}@)?{}(:\d*)?(/{})?|(?!//){})(\?{})?(#{})?)", run(":"), run(""),
                     run(":@/"), run(":@/"), run(":@/?"), run(":@/?"));
}

}  // namespace

const std::map<std::string, Format>& formats() {
  static const std::map<std::string, Format> known{
      {"date", {std::string(kDate)}},
      {"date-time", {fmt::format("{}[Tt]{}", kDate, kTime)}},
      {"duration", {fmt::format(R"(P({0}{1}?|{1}|\d+W))", kDays, kHours)}},
      {"email", {fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", kAtom, kLabel), 254}},
      {"hostname", {fmt::format(R"({0}(\.{0})*)", kLabel), 253}},
      {"ipv4", {std::string(kIpv4)}},
      {"ipv6", {ipv6()}},
      {"time", {std::string(kTime)}},
      {"uri", {uri()}},
      {"uuid", {R"([\dA-Fa-f]{8}(-[\dA-Fa-f]{4}){3}-[\dA-Fa-f]{12})"}},
  };
  return known;
}

}  // namespace fresco::grammar
