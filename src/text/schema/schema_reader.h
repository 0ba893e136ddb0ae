#pragma once

#include "core/json.h"
#include "text/schema/formula.h"
#include "text/schema/schema_options.h"
#include "text/schema/value_path.h"

namespace moesaic::schema {

// Translates a JSON schema of any draft from 4 to 2020-12 into a formula. Unknown keywords are annotations. A
// malformed or unsupported keyword throws an Error that names it, and `path` says where it stands.
Term read_schema(const Json& document, const SchemaOptions& options, Formulas& formulas, ValuePath& path);

}  // namespace moesaic::schema
