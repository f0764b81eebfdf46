#pragma once

#include "grammar/notation.h"
#include "grammar/schema.h"

namespace fresco::grammar {

/// How many arrays and objects a value may have inside each other. Recursion is unrolled this far.
inline constexpr int kMaxValueDepth = 64;

/// Compiles the rule for the values that fit the schemas' root. Declared keys come in order, and others after them. If
/// no value fits, it throws an `Error` that names the path of the cause.
RuleId compile_schema(const Schemas& schemas, Notation& notation);

}  // namespace fresco::grammar
