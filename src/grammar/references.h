#pragma once

#include "base/json.h"
#include "grammar/draft.h"
#include "grammar/effort.h"

namespace fresco::grammar {

/// A schema, and the schema resource that it lies in.
struct Located {
  Field schema;
  /// What `#` refers to: the nearest enclosing schema that has an `$id`, or else the document.
  Field resource;
};

/// Locates a schema that lies inside `resource`. If it has an `$id`, it is a resource of its own.
Located locate(const Field& schema, const Field& resource, Draft draft);

/// Follows a `$ref` that stands in `resource`. It refuses anything but a JSON pointer within that resource.
Located resolve(const Field& reference, const Field& resource, Draft draft, Effort& effort);

}  // namespace fresco::grammar
