#pragma once

// So many of this thread's next allocations throw std::bad_alloc, in a test program that includes
// allocation_count.h.
inline thread_local int failing_allocations = 0;
// So many succeed before those.
inline thread_local int allocations_before_failure = 0;
