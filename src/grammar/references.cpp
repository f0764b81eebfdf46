#include "grammar/references.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <ranges>

#include "base/text.h"

namespace fresco::grammar {
namespace {

/// Decodes one segment of a JSON pointer that stands in the fragment of a URI.
std::string unescaped(std::string_view step) {
  return replace_all(replace_all(decode_percent_escapes(step), "~1", "/"), "~0", "~");
}

bool is_resource(const nlohmann::json& schema, Draft draft) {
  // Up to draft 7, an id beside a `$ref` is ignored.
  if (draft <= Draft::draft7 && schema.contains("$ref")) return false;
  const auto id = schema.find(draft == Draft::draft4 ? "id" : "$id");
  if (id == schema.end() || !id->is_string()) return false;
  const auto& uri = id->get_ref<const std::string&>();
  return !uri.empty() && !uri.starts_with('#');
}

/// The member or the item that one segment of a pointer names, if there is one.
std::optional<Field> child_of(const Field& parent, const std::string& step, Effort& effort) {
  constexpr std::size_t kStepsPerField = 4;
  const nlohmann::json& value = parent.json();
  if (!value.is_array()) {
    if (!value.contains(step)) return {};
    effort.spend(kStepsPerField);
    return parent[step];
  }
  std::size_t index = value.size();
  std::from_chars(step.data(), step.data() + step.size(), index);
  if (index >= value.size()) return {};
  effort.spend(kStepsPerField * value.size());  // `items` makes a field for each item
  return parent.items()[index];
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
    const std::optional<Field> child = child_of(target.schema, step, effort);
    if (!child) reference.reject(fmt::format("points at nothing in {}; define what it names there", resource.path()));
    target = locate(*child, target.resource, draft);
  }
  return target;
}

}  // namespace fresco::grammar
