#pragma once

#include "base/json.h"
#include "grammar/draft.h"
#include "grammar/effort.h"

namespace fresco::grammar {

/// A schema in its document.
struct Located {
  Field schema;
  /// What `#` means in it: the nearest schema around it that has an `$id`, or else the document.
  Field resource;
};

/// A schema that lies in `resource`, and may be a resource itself.
Located locate(const Field& schema, const Field& resource, Draft draft);

/// What a `$ref` in `resource` points at. It refuses anything but a JSON pointer within the resource.
Located resolve(const Field& reference, const Field& resource, Draft draft, Effort& effort);

}  // namespace fresco::grammar
