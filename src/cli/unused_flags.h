#pragma once

#include "cli/flag.h"

// What `vllm serve` takes and moesaic does not act on. Whatever only tunes speed or devices has no effect;
// whatever changes answers, security or what a peer expects is refused.
namespace moesaic {

FlagGroup refused_flags();
FlagGroup flags_without_effect();

}  // namespace moesaic
