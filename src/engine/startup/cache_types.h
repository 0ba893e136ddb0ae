#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/options.h"
#include "program/program.h"

namespace moesaic {

// Gives each KV cache and each indexer's cache the type that the flags ask for. The others keep that of
// --dtype. Returns a notice for each setting that finds no cache to change.
std::vector<std::string> choose_cache_types(Program& program, const EngineOptions& options);

// Returns the name and the value of each such setting that is given, beside --kv-cache-dtype.
std::vector<std::pair<std::string, std::string>> describe(const CacheTypeOptions& options);

}  // namespace moesaic
