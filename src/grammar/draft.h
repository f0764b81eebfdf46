// What the drafts of JSON Schema say about a keyword.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.h"

namespace fresco::grammar {

enum class Draft : std::uint8_t { draft4, draft6, draft7, draft2019, draft2020 };

/// The draft that a `$schema` keyword names, or else the latest. It refuses a meta-schema that is not
/// json-schema.org's.
Draft draft_named_by(const Field& schema_keyword);

enum class KeywordRole : std::uint8_t {
  annotation,   ///< It constrains nothing by itself. Any word that no draft defines is one.
  assertion,    ///< Every validator of the draft checks it.
  advisory,     ///< A `format`, or another draft's assertion. A validator may ignore it.
  unsupported,  ///< An assertion that fresco does not enforce.
};

KeywordRole role_of(std::string_view keyword, Draft draft);

}  // namespace fresco::grammar
