#pragma once

namespace moesaic {

// IEEE binary16, for conversions alone. On Arm, g++ 12 knows the standard's name only in C.
#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

}  // namespace moesaic
