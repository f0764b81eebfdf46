#include "grammar/references.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/text.h"

namespace fresco::grammar {
namespace {

/// One step of a JSON pointer in a URI's fragment.
std::string unescaped(std::string_view step) {
  return replace_all(replace_all(decode_percent_escapes(step), "~1", "/"), "~0", "~");
}

bool is_resource(const nlohmann::json& schema, Draft draft) {
  if (draft <= Draft::draft7 && schema.contains("$ref")) return false;
  const auto id = schema.find(draft == Draft::draft4 ? "id" : "$id");
  if (id == schema.end() || !id->is_string()) return false;
  const auto& uri = id->get_ref<const std::string&>();
  return !uri.empty() && !uri.starts_with('#');
}

}  // namespace

Located locate(const Field& schema, const Field& resource, Draft draft) {
  return {schema, is_resource(schema.json(), draft) ? schema : resource};
}

Located resolve(const Field& reference, const Field& resource, Draft draft, Effort& effort) {
  const std::string text = reference.text();
  if (text != "#" && !text.starts_with("#/")) reference.refuse("pointers within the schema, such as #/$defs/Name");
  Located target{resource, resource};
  for (const auto piece : std::views::split(text, '/') | std::views::drop(1)) {
    const std::string step = unescaped({piece.begin(), piece.end()});
    const nlohmann::json& parent = target.schema.json();
    std::size_t index = parent.size();
    std::from_chars(step.data(), step.data() + step.size(), index);
    if (parent.is_array() ? index >= parent.size() : !parent.contains(step)) {
      reference.reject(fmt::format("points at nothing in {}; define what it names there", resource.path()));
    }
    effort.spend(parent.is_array() ? 4 * parent.size() : 4);
    const Field child = parent.is_array() ? target.schema.items()[index] : target.schema[step];
    target = locate(child, target.resource, draft);
  }
  return target;
}

}  // namespace fresco::grammar
