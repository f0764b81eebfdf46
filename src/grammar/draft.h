// What the drafts of JSON Schema say about a keyword.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.h"

namespace fresco::grammar {

enum class Draft : std::uint8_t { draft4, draft6, draft7, draft2019, draft2020 };

/// The draft that a `$schema` names, or else the latest. It refuses a meta-schema that is not json-schema.org's.
Draft draft_named_by(const Field& schema_keyword);

enum class Standing : std::uint8_t {
  note,         ///< It asks nothing of a value by itself. So it is for any word that no draft defines.
  assertion,    ///< Every validator of the draft checks it.
  advisory,     ///< Another draft's assertion, or a `format`. Its author means it, but a validator may ignore it.
  unsupported,  ///< An assertion that fresco does not enforce.
};

Standing standing_of(std::string_view keyword, Draft draft);

}  // namespace fresco::grammar
