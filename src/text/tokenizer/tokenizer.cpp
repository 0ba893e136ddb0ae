#include "text/tokenizer/tokenizer.h"

#include "core/error.h"
#include "text/tokenizer/json_tokenizer.h"
#include "text/tokenizer/sentencepiece_tokenizer.h"

namespace moesaic {

std::unique_ptr<Tokenizer> Tokenizer::load(const std::filesystem::path& folder) {
  if (const auto file = folder / "tokenizer.json"; is_regular_file(file)) return load_json_tokenizer(file);
  if (const auto file = folder / "tokenizer.model"; is_regular_file(file))
    return load_sentencepiece_tokenizer(file);
  fail("{}: there is no tokenizer.json or tokenizer.model", folder.string());
}

}  // namespace moesaic
