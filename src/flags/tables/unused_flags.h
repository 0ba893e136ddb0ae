#pragma once

#include "flags/parser/flag.h"

// These are the flags of vLLM 0.36's `vllm serve`, and some of earlier versions, that moesaic does not act
// on. Whatever only tunes speed or devices has no effect; whatever changes answers, security or what a peer
// expects is refused.
namespace moesaic {

FlagGroup refused_flags();
FlagGroup flags_without_effect();

}  // namespace moesaic
