#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// StopStrings cuts a stream of text at the stop string that ends first. Of several that end together, the one
// listed first wins. The outcome does not depend on how the text is divided.
class StopStrings {
 public:
  // A MatchFilter says whether a match counts. It gets the offsets in the whole text at which the text would
  // be cut, and at which the match ends.
  using MatchFilter = std::function<bool(std::size_t cut, std::size_t end)>;

  // Throws an Error for an empty string. `include_match` cuts after the match instead of before it.
  StopStrings(std::vector<std::string> stops, bool include_match);

  // Returns the text that is safe to emit: all but a suffix that may yet grow into a stop string. After a
  // match, it returns nothing.
  std::string push(std::string_view text, const MatchFilter& counts = nullptr);
  // Returns what was held back. More text may follow, but no match spans the two.
  std::string finish();
  const std::optional<std::string>& matched() const { return matched_; }

 private:
  // Each stop string has its own Knuth-Morris-Pratt search.
  struct Search {
    explicit Search(std::string text);
    std::size_t extend(std::size_t length, char next) const;

    std::string stop;
    std::vector<std::size_t> borders;  // [i]: the longest proper prefix of stop[0..i] that also ends it
    std::size_t progress = 0;          // the longest prefix of `stop` that ends the text so far
  };

  std::vector<Search> searches_;
  bool include_match_;
  std::string held_;
  std::size_t offset_ = 0;  // This is the length of the text so far.
  std::optional<std::string> matched_;
};

}  // namespace moesaic
