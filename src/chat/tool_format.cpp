// The model was trained on what Google's Jinja template makes of a schema, so this keeps that template's habits:
// Python's spelling of odd values, and the braces that it leaves open. The keywords that it would drop have been
// folded into those that it shows, by `tool_schema.h`.
#include "chat/tool_format.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "chat/schema_references.h"
#include "chat/tool_schema.h"

namespace fresco {
namespace {

using nlohmann::json;

const json& member(const json& value, std::string_view key) {
  static const json absent;
  const auto found = value.find(key);
  return found == value.end() ? absent : *found;
}

bool is_truthy(const json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty() && value != false && value != 0;
}

/// Formats a value as Python's `str` does.
std::string python_text(const json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (value.is_number_float()) {
    const std::string digits = fmt::format("{}", value.get<double>());
    return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
  }
  if (!value.is_array()) return to_json_text(value);
  std::vector<std::string> items;
  for (const json& item : value) items.push_back(item.is_string() ? "'" + python_text(item) + "'" : python_text(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string type_of(const json& schema) {
  return schema.contains("type") ? upper_case(python_text(schema["type"])) : "";
}

/// Writes the commas between the items of one list or object.
class Items {
 public:
  explicit Items(PromptWriter& out) : out_(out) {}

  PromptWriter& next() { return std::exchange(empty_, false) ? out_ : out_ << ","; }

 private:
  PromptWriter& out_;
  bool empty_ = true;
};

using Member = const json::object_t::value_type*;

/// Returns an object's members, sorted by key without regard to case. Any other value has no members.
std::vector<Member> members_of(const json& value) {
  if (!value.is_object()) return {};
  std::vector<std::pair<std::string, Member>> keyed;
  for (const auto& entry : value.get_ref<const json::object_t&>()) keyed.emplace_back(lower_case(entry.first), &entry);
  std::ranges::stable_sort(keyed, {}, [](const auto& entry) -> const std::string& { return entry.first; });
  std::vector<Member> members(keyed.size());
  std::ranges::transform(keyed, members.begin(), [](const auto& entry) { return entry.second; });
  return members;
}

enum class Keys : std::uint8_t { bare, quoted };

void write_value(PromptWriter& out, const json& value, Keys keys) {
  Items items(out);
  if (value.is_object()) {
    out << "{";
    for (const Member entry : members_of(value)) {
      if (keys == Keys::quoted) {
        items.next().quoted(entry->first);
      } else {
        items.next() << entry->first;
      }
      out << ":";
      write_value(out, entry->second, keys);
    }
    out << "}";
  } else if (value.is_array()) {
    out << "[";
    for (const json& item : value) write_value(items.next(), item, keys);
    out << "]";
  } else if (value.is_string()) {
    out.quoted(value.get_ref<const std::string&>());
  } else {
    out << (value.is_number() ? python_text(value) : value.dump());
  }
}

void write_required(PromptWriter& out, const json& names) {
  out << "required:[";
  Items items(out);
  for (const json& name : names) items.next().quoted(python_text(name));
  out << "]";
}

void write_property(PromptWriter& out, const json& schema);

void write_properties(PromptWriter& out, const json& properties) {
  out << "properties:{";
  Items items(out);
  for (const Member entry : members_of(properties)) write_property(items.next() << entry->first << ":", entry->second);
  out << "}";
}

/// Inside `items`, the template shows every keyword.
void write_array_items(PromptWriter& out, const json& schema) {
  out << "items:{";
  Items items(out);
  for (const Member entry : members_of(schema)) {
    const auto& [key, value] = *entry;
    if (value.is_null()) continue;
    if (key == "properties" && value.is_object()) {
      write_properties(items.next(), value);
    } else if (key == "required") {
      write_required(items.next(), value);
    } else if (key == "type") {
      json names = value;
      // iterating over a JSON string visits the string itself
      for (json& name : names) name = upper_case(python_text(name));
      write_value(items.next() << "type:", names, Keys::quoted);
    } else {
      write_value(items.next() << key << ":", value, Keys::quoted);
    }
  }
  out << "}";
}

void write_property(PromptWriter& out, const json& schema) {
  const std::string type = type_of(schema);
  const auto has = [&](std::string_view key) { return is_truthy(member(schema, key)); };
  out << "{";
  Items items(out);
  if (has("description")) (items.next() << "description:").quoted(python_text(schema["description"]));
  if (type == "STRING" && has("enum")) write_value(items.next() << "enum:", schema["enum"], Keys::quoted);
  if (type == "ARRAY" && has("items") && schema["items"].is_object()) write_array_items(items.next(), schema["items"]);
  if (has("nullable")) items.next() << "nullable:true";
  if (type == "OBJECT") {
    write_properties(items.next(), member(schema, "properties"));
    if (has("required")) write_required(items.next(), schema["required"]);
  }
  (items.next() << "type:").quoted(type) << "}";
}

void write_parameters(PromptWriter& out, const json& schema) {
  out << ",parameters:{";
  if (is_truthy(member(schema, "properties"))) {
    write_properties(out, schema["properties"]);
    out << ",";
  }
  if (is_truthy(member(schema, "required"))) {
    write_required(out, schema["required"]);
    out << ",";
  }
  if (is_truthy(member(schema, "type"))) (out << "type:").quoted(type_of(schema)) << "}";
}

void write_response_schema(PromptWriter& out, const json& schema) {
  out << ",response:{";
  if (is_truthy(member(schema, "description")))
    (out << "description:").quoted(python_text(schema["description"])) << ",";
  if (type_of(schema) == "OBJECT") (out << "type:").quoted("OBJECT") << "}";
}

json parse_or_null(const std::string& text) {
  try {
    return parse_json(text, "the arguments");
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void write_declaration(PromptWriter& out, const Tool& tool) {
  const std::string what = fmt::format("a schema of the tool {:.64}", tool.name);
  const json parameters =
      tool.parameters.empty() ? json() : fold_parameters(parse_json(tool.parameters, what), tool.name);
  json declaration{{"description", tool.description}};
  if (parameters.contains("description")) describe(declaration, python_text(parameters["description"]));

  out << out.markers.open_tool << "declaration:" << tool.name << "{description:";
  out.quoted(python_text(declaration["description"]));
  if (parameters.size() > parameters.count("description")) write_parameters(out, parameters);
  if (!tool.response.empty()) write_response_schema(out, fold_response(parse_json(tool.response, what), tool.name));
  out << "}" << out.markers.close_tool;
}

void write_call(PromptWriter& out, const ToolCall& call) {
  out << out.markers.open_call << "call:" << call.name;
  if (const json arguments = parse_or_null(call.arguments); arguments.is_object()) {
    write_value(out, arguments, Keys::bare);
  } else {
    out << "{" << call.arguments << "}";
  }
  out << out.markers.close_call;
}

void write_result(PromptWriter& out, std::string_view tool, const json& value) {
  out << out.markers.open_result << "response:" << tool << (value.is_object() ? "" : "{value:");
  write_value(out, value, Keys::bare);
  out << (value.is_object() ? "" : "}") << out.markers.close_result;
}

}  // namespace fresco
