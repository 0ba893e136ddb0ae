#pragma once

namespace moesaic {

// Sets some address space aside, and gives it back to the allocator when `new` fails. That carries the code
// that cannot fail, such as destructors and the engine's bookkeeping, through a shortage, while the requests
// that caused it get a bad_alloc. Call it again from time to time, to replace what has been spent.
void refill_allocation_reserve();

}  // namespace moesaic
