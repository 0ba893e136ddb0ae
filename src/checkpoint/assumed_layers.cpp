#include "checkpoint/assumed_layers.h"

#include <fnmatch.h>

#include <algorithm>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {

AssumedLayers::AssumedLayers(const Config& config) : announces_fp8_table_(config.has("ple_embedding_dtype")) {
  const std::optional<Config> outer = quantization_settings(config);
  if (!outer) return;
  const Config settings = outer->object("quantization").value_or(*outer);
  for (const char* key : {"modules_to_not_convert", "ignored_layers", "exclude_modules", "ignore"}) {
    for (std::string& entry : settings.texts(key)) exclude(std::move(entry));
  }
}

void AssumedLayers::exclude(std::string entry) {
  // Assumed layers have the names of a text model's.
  for (const std::string_view nesting : {"language_model.", "language_model\\."}) {
    if (const std::size_t at = entry.find(nesting); at != entry.npos) entry.erase(at, nesting.size());
  }
  if (entry.starts_with("re:")) {
    regexes_.add(entry, 0);
  } else if (entry.find('*') != entry.npos) {
    globs_.insert(globs_.end(), {entry, entry + ".*"});
  } else {
    names_.insert(std::move(entry));
  }
}

bool AssumedLayers::is_float(std::string_view layer, MatrixRole role) const {
  using enum MatrixRole;
  if (role == Embedding || role == Head || role == Router || role == KeptFloat) return true;
  for (std::size_t first = 0; first < layer.size(); ++first) {
    if (first > 0 && layer[first - 1] != '.') continue;
    for (std::size_t end = first; end != layer.npos;) {
      end = layer.find('.', end + 1);
      if (names_.contains(layer.substr(first, end - first))) return true;
    }
  }
  const std::string name(layer);
  const auto matches = [&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; };
  return regexes_.find(layer) || std::ranges::any_of(globs_, matches);
}

bool AssumedLayers::has_fp8_table(std::string_view shard, std::string_view dialect) const {
  return announces_fp8_table_ || (dialect == kFp8Dialect && !is_float(shard, MatrixRole::OnDisk));
}

}  // namespace moesaic
