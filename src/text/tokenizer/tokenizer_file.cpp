#include "text/tokenizer/tokenizer_file.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/io/files.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

// The Reader takes the SAX parser's events. It builds a JSON tree, but diverts what is inside the two tables.
class Reader {
 public:
  explicit Reader(std::string file) : file_(std::move(file)) {}

  TokenizerFile finish() && {
    return {JsonView::strict(root_, file_), Vocabulary(std::move(pieces_), std::move(ids_)),
            std::move(merges_)};
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool binary(SortedJson::binary_t&) { return false; }  // JSON text has no binary values.

  bool number_unsigned(std::uint64_t value) {
    if (place_ != Place::Vocab || value > kMaxTokenId) return add(value);
    pieces_.push_back(key_);
    ids_.push_back(static_cast<TokenId>(value));
    return true;
  }

  bool string(std::string& value) {
    if (place_ == Place::Merges) {
      add_joined_merge(value);
    } else if (place_ == Place::MergePair && merges_.size() < 2 * merge_count_ + 2) {
      merges_.push_back(value);
    } else {
      add(std::move(value));
    }
    return true;
  }

  bool key(std::string& name) {
    key_ = name;
    if (open_.size() == 1) in_model_ = name == "model";
    return true;
  }

  bool start_object(std::size_t) {
    const bool is_vocab = at_model_key("vocab");
    open(SortedJson::value_t::object);
    if (is_vocab) place_ = Place::Vocab;
    return true;
  }

  bool start_array(std::size_t) {
    if (place_ == Place::Merges) {
      place_ = Place::MergePair;
      return true;
    }
    const bool is_merges = at_model_key("merges");
    open(SortedJson::value_t::array);
    if (is_merges) place_ = Place::Merges;
    return true;
  }

  bool end_object() { return close(); }

  bool end_array() {
    if (place_ != Place::MergePair) return close();
    if (merges_.size() != 2 * merge_count_ + 2) refuse_merge();
    ++merge_count_;
    place_ = Place::Merges;
    return true;
  }

  bool parse_error(std::size_t offset, const std::string&, const SortedJson::exception&) {
    fail("{}: invalid JSON at byte {}", file_, offset);
  }

 private:
  enum class Place { Tree, Vocab, Merges, MergePair };

  bool at_model_key(std::string_view name) const { return in_model_ && open_.size() == 2 && key_ == name; }

  SortedJson& insert(SortedJson value) {
    if (place_ == Place::Vocab)
      fail("{}: model.vocab: {:?} needs a token id from 0 to {}", file_, key_, kMaxTokenId);
    if (place_ != Place::Tree) refuse_merge();
    if (open_.empty()) return root_ = std::move(value);
    SortedJson& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(SortedJson value) {
    insert(std::move(value));
    return true;
  }

  void open(SortedJson::value_t container) {
    if (open_.size() == kMaxJsonDepth) fail("{}: JSON is nested more than {} deep", file_, kMaxJsonDepth);
    open_.push_back(&insert(container));
  }

  bool close() {
    open_.pop_back();
    place_ = Place::Tree;
    return true;
  }

  // Older files spell a merge as one string: "left right".
  void add_joined_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;
    const auto space = merge.find(' ');
    if (space == merge.npos || space != merge.rfind(' ')) refuse_merge();
    merges_.push_back(merge.substr(0, space));
    merges_.push_back(merge.substr(space + 1));
    ++merge_count_;
  }

  [[noreturn]] void refuse_merge() const {
    fail("{}: model.merges[{}]: expected two pieces", file_, merge_count_);
  }

  std::string file_;
  SortedJson root_;
  std::vector<SortedJson*> open_;  // the containers being read, outermost first
  std::string key_;                // This is the latest key, at any depth.
  bool in_model_ = false;
  Place place_ = Place::Tree;

  StringList pieces_;
  std::vector<TokenId> ids_;
  StringList merges_;
  std::size_t merge_count_ = 0;
};

}  // namespace

TokenizerFile TokenizerFile::read(const std::filesystem::path& path) {
  Reader reader(path.string());
  SortedJson::sax_parse(read_text_file(path), &reader);
  return std::move(reader).finish();
}

std::vector<JsonView> pipeline_steps(const JsonView& stage, std::string_view list_key) {
  if (!stage) return {};
  if (stage["type"].required_string() != "Sequence") return {stage};
  std::vector<JsonView> steps;
  for (const JsonView& item : stage[list_key].items()) {
    for (JsonView& step : pipeline_steps(item, list_key)) steps.push_back(std::move(step));
  }
  return steps;
}

std::string read_character(const JsonView& value) {
  if (utf8::count(value.required_string()) != 1) value.reject("expected one character");
  return value.required_string();
}

TokenId read_token_id(const JsonView& value) { return *value.required().integer(0, kMaxTokenId); }

}  // namespace moesaic
