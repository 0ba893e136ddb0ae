#pragma once

#include "core/json.h"
#include "text/grammar/grammar_spec.h"

namespace moesaic {

// Returns the `format` of a structural tag that allows the values of `schema`.
Json schema_format(Json schema);

// The `format` of a structural tag for a spec of the kind Tools. It allows only what CallParser reads back as
// the same calls. Throws an Error if the spec is malformed.
Json tool_format(const GrammarSpec& spec);

// Whether `format` can be the alternative of such a spec. A structural tag or a Lark grammar cannot.
bool can_stand_beside_calls(const GrammarSpec& format);

}  // namespace moesaic
