#pragma once

namespace moesaic {

// Throws an Error that names each variable of vLLM's that is set, is not implemented, and would change
// replies, security or what a peer expects.
void refuse_unsupported_variables();

// Names, in one line, the variables of vLLM and Ascend that are set and have no effect.
void report_variables_without_effect();

}  // namespace moesaic
