#pragma once

#include "core/json.h"
#include "text/grammar/grammar_spec.h"

namespace moesaic {

// Returns the `format` of a structural tag that allows the values of `schema`.
Json schema_format(Json schema);

// Returns the `format` of a request's structural tag, in the newer form or the older.
Json format_of_tag(Json tag);

// Returns the `format` of a structural tag for a spec of kind Tools. The format allows only what the reply's
// parser reads back as the same calls. Throws an Error if the spec is malformed.
Json tool_format(const GrammarSpec& spec);

// Returns whether `format` can be the Alternative of a Tools spec. A structural tag or a Lark grammar cannot.
bool can_stand_beside_calls(const GrammarSpec& format);

}  // namespace moesaic
