#pragma once

namespace moesaic {

// Names, in one line, the variables of vLLM and Ascend that are set and have no effect.
void report_variables_without_effect();

}  // namespace moesaic
