#pragma once

#include "program/program.h"
#include "quant/kv_cache.h"

// A model records its KV caches in the type of --dtype, and start-up may then give them another.
namespace moesaic {

// Returns a buffer with one row for each KV block of a layer.
Buffer cache_buffer(const op::AttentionSpec& spec, CacheType type);

void set_cache_type(Program& program, CacheType type);

CacheType cache_type(const Buffer& cache);
// Returns the type of the program's first cache, or bf16 if it has none.
CacheType cache_type(const Program& program);

}  // namespace moesaic
