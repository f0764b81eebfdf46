#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "fresco/request.h"

namespace fresco {

/// The names of a request's tools. The reply's parser and the grammar's guide both ask here which tool a call means, so
/// they cannot disagree.
class ToolNames {
 public:
  /// One of these characters ends the head of a call and starts its arguments.
  static constexpr std::string_view kOpeners = "{(";

  ToolNames() = default;
  explicit ToolNames(const std::vector<Tool>& tools);

  /// Returns the tool that the head of a call, such as `call:get_tide`, names. Returns nothing if the text is not a
  /// call's head, or if the tool may not be called.
  ///
  /// A name is never changed into another tool's. An undeclared name comes back as it is, so that the client can
  /// correct the model. The only repair is to drop a prefix that the model invented, if exactly one declared name then
  /// remains.
  [[nodiscard]] std::optional<std::string> read_head(std::string_view head) const;

  /// The names of the tools that may be called.
  [[nodiscard]] const std::set<std::string, std::less<>>& allowed() const { return allowed_; }

 private:
  [[nodiscard]] bool is_declared(std::string_view name) const;
  [[nodiscard]] std::string_view without_invented_prefix(std::string_view name) const;

  std::set<std::string, std::less<>> allowed_;
  std::set<std::string, std::less<>> forbidden_;
};

}  // namespace fresco
