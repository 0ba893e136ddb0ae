#pragma once

#include <string>

#include "tools/eval/evaluation.h"

namespace moesaic {

// These return what `moesaic eval` prints, without the final newline. In JSON an estimated divergence gets a
// key of its own, so that no script takes it for the exact one.
std::string to_text(const Evaluation& evaluation, bool estimated_divergence);
std::string to_json(const Evaluation& evaluation, bool estimated_divergence);

}  // namespace moesaic
