#pragma once

#include "flags/parser/flag.h"

// These are the flags and variables of vLLM 0.36's `vllm serve`, and some of earlier versions, that moesaic
// does not act on. Whatever only tunes speed or devices has no effect; whatever changes answers, security or
// what a peer expects is refused.
namespace moesaic {

FlagGroup refused_flags();
FlagGroup flags_without_effect();

// Throws an Error that names each variable of vLLM's that is set, is not implemented, and would change
// replies, security or what a peer expects.
void refuse_unsupported_variables();

// Names, in one line, the variables of vLLM and Ascend that are set and have no effect.
void report_variables_without_effect();

}  // namespace moesaic
