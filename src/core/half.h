#pragma once

namespace moesaic {

// Half is IEEE binary16, and is used only for conversions. On Arm, g++ 12 knows the standard's name only in
// C.
#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

}  // namespace moesaic
