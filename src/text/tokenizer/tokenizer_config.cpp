#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

JsonView no_file() { return JsonView::strict(SortedJson::object(), ""); }

JsonView read_optional(const std::filesystem::path& file) {
  return std::filesystem::exists(file) ? JsonView::read(file) : no_file();
}

// A token is written as its content alone, or as an object with its flags.
AddedToken read_token(const JsonView& setting, bool special_by_default) {
  if (setting.is_string()) return {.content = setting.required_string(), .special = special_by_default};
  const bool special = setting["special"].boolean().value_or(special_by_default);
  return {.content = setting["content"].required_string(),
          .special = special,
          .normalized = setting["normalized"].boolean().value_or(!special),
          .single_word = setting["single_word"].boolean().value_or(false),
          .lstrip = setting["lstrip"].boolean().value_or(false),
          .rstrip = setting["rstrip"].boolean().value_or(false)};
}

TokenId id_from_key(std::string_view key, const JsonView& entry) {
  TokenId id = -1;
  const char* end = key.data() + key.size();
  if (std::from_chars(key.data(), end, id).ptr != end || id < 0 || id > kMaxTokenId)
    entry.reject("the key is not a token id");
  return id;
}

// An AddedTokenSet gathers added tokens from every file. A later entry for the same content or id replaces an
// earlier one.
class AddedTokenSet {
 public:
  explicit AddedTokenSet(const BaseVocabulary& base) : base_(base), next_id_(base.size) {}

  // A piece that the vocabulary has keeps its id there, whatever `id` says.
  AddedToken& put(AddedToken token, TokenId id) {
    if (const auto known = find(token.content)) {
      id = *known;
    } else if (const auto in_base = base_.find(token.content); in_base && !by_id_.contains(*in_base)) {
      id = *in_base;
    }
    if (const auto replaced = by_id_.find(id); replaced != by_id_.end())
      id_of_.erase(replaced->second.content);
    id_of_[token.content] = token.id = id;
    next_id_ = std::max(next_id_, id + 1);
    return by_id_[id] = std::move(token);
  }

  // Adds a token that is named without an id. An entry that exists keeps its flags.
  AddedToken& ensure(const JsonView& name) {
    AddedToken token = read_token(name, /*special_by_default=*/true);
    const auto known = find(token.content);
    return known ? by_id_.at(*known) : put(std::move(token), next_id_);
  }

  std::vector<AddedToken> take() && {
    std::vector<AddedToken> tokens;
    for (auto& [id, token] : by_id_) tokens.push_back(std::move(token));
    return tokens;
  }

 private:
  std::optional<TokenId> find(const std::string& content) const {
    const auto found = id_of_.find(content);
    return found == id_of_.end() ? std::nullopt : std::optional(found->second);
  }

  const BaseVocabulary& base_;
  std::map<TokenId, AddedToken> by_id_;
  std::map<std::string, TokenId> id_of_;
  TokenId next_id_;
};

// Adds the token that plays a role such as `bos_token`, which makes it special.
std::optional<TokenId> add_role(const JsonView& name, AddedTokenSet& tokens) {
  if (!name || (name.is_string() && name.required_string().empty())) return std::nullopt;
  AddedToken& token = tokens.ensure(name);
  token.special = true;
  return token.id;
}

// `extras` is a list of tokens, or an object of further roles.
void add_extras(const JsonView& extras, AddedTokenSet& tokens) {
  if (extras.is_array()) {
    for (const JsonView& name : extras.items()) tokens.ensure(name);
  } else {
    for (const std::string& role : extras.keys()) add_role(extras[role], tokens);
  }
}

}  // namespace

TokenizerConfig TokenizerConfig::read(const std::filesystem::path& folder, const BaseVocabulary& base) {
  const JsonView config = read_optional(folder / "tokenizer_config.json");
  if (config["split_special_tokens"].boolean().value_or(false))
    config["split_special_tokens"].reject("not supported");

  // The two older files count only where the config does not list the added tokens itself.
  const JsonView listed = config["added_tokens_decoder"];
  const auto read_older = [&](std::string_view name) {
    return listed ? no_file() : read_optional(folder / name);
  };
  const JsonView roles = read_older("special_tokens_map.json");
  const auto named = [&](std::string_view key) { return roles[key] ? roles[key] : config[key]; };

  AddedTokenSet tokens(base);
  const JsonView ids = read_older("added_tokens.json");
  for (const std::string& content : ids.keys()) {
    tokens.put({.content = content, .normalized = true}, read_token_id(ids[content]));
  }
  for (const JsonView& entry : base.added_tokens)
    tokens.put(read_token(entry, false), read_token_id(entry["id"]));
  for (const std::string& key : listed.keys())
    tokens.put(read_token(listed[key], false), id_from_key(key, listed[key]));

  TokenizerConfig result{.class_name = config["tokenizer_class"],
                         .bos = add_role(named("bos_token"), tokens),
                         .eos = add_role(named("eos_token"), tokens),
                         .add_bos = config["add_bos_token"].boolean(),
                         .add_eos = config["add_eos_token"].boolean().value_or(false)};
  for (const std::string_view role : {"unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    add_role(named(role), tokens);
  }
  add_extras(named("additional_special_tokens"), tokens);
  add_extras(named("extra_special_tokens"), tokens);
  result.added_tokens = std::move(tokens).take();
  return result;
}

}  // namespace moesaic
