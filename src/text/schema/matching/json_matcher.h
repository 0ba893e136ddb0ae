#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/schema/matching/character_reader.h"
#include "text/schema/matching/shared_list.h"
#include "text/schema/matching/token_index.h"
#include "text/schema/matching/unique_items.h"
#include "text/schema/schema.h"

namespace moesaic {

// A JsonMatcher follows the JSON text of one value byte by byte, and accepts only what can still become a
// value of its schema.
//
// All alternatives of a schema open and close their containers at the same bytes. So there is one stack, and
// each of its levels lists the alternatives that are still possible there. Copies are cheap.
class JsonMatcher {
 public:
  // The schema must outlive this object and its copies.
  explicit JsonMatcher(const Schema& schema);

  // Once push() has returned false, the object may only be assigned to.
  bool push(char byte);
  bool is_complete() const;
  // Makes the matcher reject, from here on, the properties that a schema allows only by not mentioning them.
  // Returns false if the schema has no such object.
  bool keep_to_mentioned();

  // Returns the number of open containers.
  int depth() const { return level_->depth; }
  // Ends a number that is being written. Returns whether the text then stands just after a member or the
  // value.
  bool end_scalar();

  // Returns whether the text stands inside a string, and between two characters.
  bool takes_plain_tokens() const { return phase_ == Phase::String && reader_.is_between_characters(); }
  // Adds the plain tokens that may come next to `mask`, which is empty. takes_plain_tokens() must hold.
  void allow_plain(const TokenIndex& tokens, TokenMask& mask) const;
  // If this returns true, both matchers stand in the same string, and accept the same texts of up to `bytes`.
  bool looks_like(const JsonMatcher& other, std::size_t bytes) const;

  // Estimates the memory that this copy keeps alive beyond what the copy before it does.
  std::size_t bytes() const;

 private:
  // Each of the first five phases is named for what must come next.
  enum class Phase : std::uint8_t { FirstMember, Key, Colon, Value, Separator, String, Number, Literal };

  // A Branch is an alternative for a container that is still possible.
  struct Branch {
    int rule;
    schema::Witnesses witnesses;
    int node;  // The member being written must be a value of this node. Between members the node is -1.
    // Within a unique item, these are the container's duplicates (see unique_items.h), and the values that
    // the member being written may not take. They point into the `items` of an outer level.
    schema::Values duplicates = {};
    schema::Values dead_ends = {};

    auto operator<=>(const Branch&) const = default;
  };

  struct Level {
    std::shared_ptr<const Level> outer;
    int depth = 0;
    // The outermost level, which holds the whole value, is neither an array nor an object.
    schema::Kinds kind = 0;
    std::size_t start = 0;  // This is the offset of the opening bracket.
    std::int64_t count = 0;
    schema::SharedList<std::string> keys;
    schema::SharedList<SortedJson> items;  // Items are kept only while the array may be unique.
    std::vector<Branch> branches;          // sorted

    Level without_branches() const { return {outer, depth, kind, start, count, keys, items}; }
  };

  // A Candidate is a set that the string being written may belong to.
  struct Candidate {
    const StringSet* set;
    // At most one of these two is set. With `branch`, the string may not be a value that the branch bans.
    // With `unlisted`, it may be neither an earlier key nor one of that rule's named properties.
    const Branch* branch = nullptr;
    const schema::ObjectRule* unlisted = nullptr;
    bool is_mentioned = true;
    Automaton::State state = set->start().state;

    bool has_exclusions() const { return branch != nullptr || unlisted != nullptr; }
    auto operator<=>(const Candidate&) const = default;
  };

  bool push_structure(char byte);
  bool push_string(char byte);
  bool push_literal(char byte);
  bool push_number() const;

  bool expect_member();
  bool expect_item();
  bool expect_key();
  bool start_value(char byte);
  bool start_string(bool is_key);
  bool start_literal(schema::Kinds kind);
  bool open(schema::Kinds kind);
  bool close();
  bool end_key(const std::string& key);
  bool end_string();
  bool end_number();
  template <typename Fits>
  bool end_value(std::size_t start, Fits fits);
  bool enter(Level level, Phase phase);

  schema::ArrayProgress array_of(const Branch& branch) const;
  schema::ObjectProgress progress_of(const Branch& branch) const;
  bool is_wanted(const schema::ObjectRule::Member& member) const {
    return member.is_mentioned || !only_mentioned_;
  }
  // Returns whether a member has room to nest as deeply as it must.
  bool has_room(const schema::Option& option) const {
    return depth() + schema_->nodes[option.node].depth <= schema::kMaxDepth;
  }
  bool has_room(const schema::ObjectRule::Member& member) const;
  bool is_unique(const Branch& branch) const;
  // Returns the values that the member being written may not take.
  schema::Values banned(const Branch& branch) const;

  void add_candidate(Candidate candidate);
  template <typename Visit>
  void for_each_excluded(const Candidate& candidate, std::string_view prefix, Visit visit) const;
  // `text` gives the string's characters up to `position`.
  template <typename Text>
  bool can_end(const Candidate& candidate, StringSet::Position position, Text text) const;
  bool can_start(const Candidate& candidate) const;
  bool takes_any_of(const Candidate& candidate, schema::CharacterReader::Range range) const;
  std::string string_so_far() const;

  const Schema* schema_;
  std::shared_ptr<const Level> level_;
  schema::SharedText text_;
  Phase phase_ = Phase::Value;
  bool only_mentioned_ = false;
  int spaces_ = 0;  // This counts the white space since the last part.

  // The remaining fields describe the scalar or key that is being written.
  std::size_t start_ = 0;
  schema::Kinds literal_ = 0;
  bool is_key_ = false;
  std::int64_t length_ = 0;
  schema::CharacterReader reader_;
  std::vector<Candidate> candidates_;
};

}  // namespace moesaic
