#pragma once

#include "core/json.h"
#include "text/schema/formula.h"
#include "text/schema/matching/value_path.h"
#include "text/schema/schema_options.h"

namespace moesaic::schema {

// The meaning of a JSON schema of any draft from 4 to 2020-12. Unknown keywords are annotations. For one that
// is malformed or unsupported it throws an Error that names it, and `path` says where it stands.
Term read_schema(const Json& document, const SchemaOptions& options, Formulas& formulas, ValuePath& path);

}  // namespace moesaic::schema
