#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "support/allocation_failure.h"

// Counts allocations by replacing the standard operators throughout a test program, of which just one source
// file may include this.

inline std::atomic<std::int64_t> allocations{0};

// NOLINTBEGIN(misc-definitions-in-headers): a replacement must not be inline
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  if (allocations_before_failure > 0) {
    --allocations_before_failure;
  } else if (failing_allocations > 0) {
    --failing_allocations;
    return nullptr;
  }
  return std::malloc(std::max<std::size_t>(bytes, 1));
}

void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
// NOLINTEND(misc-definitions-in-headers)
