// To the model, every tool is a function with one flat name. The protocols also have namespaces, tools that take free
// text, and tools that their maker's servers would run.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "fresco/request.h"

namespace fresco::protocol {

/// A tool as the client declared it.
struct WireTool {
  enum class Kind : std::uint8_t {
    function,
    custom,  ///< A tool that takes free text. To the model it is a function of one string.
    search,  ///< The client's own search for deferred tools.
  };

  Kind kind = Kind::function;
  std::string name;
  std::string space;  ///< The tool's namespace, or empty.
};

/// The client's tools, keyed by the name that the model knows.
using WireTools = std::map<std::string, WireTool>;

/// Returns the called tool as the client declared it. An undeclared tool comes back as a function of that name.
WireTool wire_tool_of(const ToolCall& call, const WireTools& tools);

/// Joins a namespace and a tool's name into the name that the model knows.
std::string flat_name(std::string_view space, std::string_view name);

/// These convert between a custom tool's text and the arguments of the function that stands for it.
std::string custom_arguments(std::string_view input);
std::string custom_input(const ToolCall& call);

/// Gathers one request's tools, and the choice among them.
class ToolReader {
 public:
  explicit ToolReader(Request& request) : request_(request) {}

  // Each of these reads an object with `name` and `description`. The result is valid until the next tool is added.
  Tool& add_function(const Field& function, const char* schema_key = "parameters", const std::string& space = {});
  Tool& add_custom(const Field& custom, const Field& grammar, const std::string& space = {});
  Tool& add_search(const Field& search);

  /// Records a tool that fresco cannot offer, because its maker runs it or keeps its schema. The model is told that the
  /// tool is not available.
  void add_hosted(const Field& tool);
  void describe_namespace(const std::string& space, std::string_view description);

  /// Reads a tool choice of "auto", "none" or "required". Returns false for any other value.
  bool read_mode(const Field& choice);
  /// Makes the reply one call of the tool that `name` names.
  void force(const Field& name, const std::string& space = {});
  /// Returns the flat name of a declared tool, and refuses any other name.
  [[nodiscard]] std::string declared_name(const Field& name, const std::string& space = {}) const;
  /// Applies OpenAI's `allowed_tools` and its `mode`. It allows these flat names, and every tool of these namespaces.
  void allow_only(const std::set<std::string>& names, const std::set<std::string>& spaces, const Field& choice);
  void set_allowed(const std::string& name, bool allowed);
  void forbid_all();

  /// Call this once the request has its messages. It refuses a request whose only tools are hosted ones.
  WireTools finish();

 private:
  Tool& add(const Field& name, WireTool wire, Tool tool);
  void add_note_to_system_message();

  Request& request_;
  WireTools wire_tools_;
  std::optional<Field> first_hosted_;
  std::set<std::string> hosted_names_;
  std::map<std::string, std::string> namespaces_;
  std::set<std::string> forbidden_;
  bool has_hosted_search_ = false;
  bool wants_no_call_ = false;
};

}  // namespace fresco::protocol
