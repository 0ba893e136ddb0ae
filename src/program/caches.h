#pragma once

#include <optional>
#include <string_view>

#include "program/program.h"
#include "quant/kv_cache.h"

// The type of a program's KV caches. A model records them in the type of --dtype.
namespace moesaic {

// Reads a value of --kv-cache-dtype; nothing for "auto". Throws an Error that says what is expected.
std::optional<CacheType> parse_cache_type(std::string_view text);

// Gives every cache this type, and the width that goes with it.
void set_cache_type(Program& program, CacheType type);

CacheType cache_type(const Buffer& cache);
// That of the first cache, or bf16 if there is none.
CacheType cache_type(const Program& program);

}  // namespace moesaic
