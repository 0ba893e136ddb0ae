#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace moesaic {

StopStrings::Search::Search(std::string text) : stop(std::move(text)), borders(stop.size()) {
  if (stop.empty()) fail("stop: a stop string cannot be empty");
  for (std::size_t i = 1; i < stop.size(); ++i) borders[i] = extend(borders[i - 1], stop[i]);
}

std::size_t StopStrings::Search::extend(std::size_t length, char next) const {
  while (length > 0 && stop[length] != next) length = borders[length - 1];
  return stop[length] == next ? length + 1 : 0;
}

StopStrings::StopStrings(std::vector<std::string> stops, bool include_match) : include_match_(include_match) {
  for (std::string& stop : stops) searches_.emplace_back(std::move(stop));
}

std::string StopStrings::push(std::string_view text, const MatchFilter& counts) {
  if (matched_) return {};
  for (const char next : text) {
    held_ += next;
    ++offset_;
    for (Search& search : searches_) {
      search.progress = search.extend(search.progress, next);
      if (search.progress < search.stop.size()) continue;
      const std::size_t dropped = include_match_ ? 0 : search.stop.size();
      if (counts && !counts(offset_ - dropped, offset_)) {
        search.progress = search.borders.back();
        continue;
      }
      matched_ = search.stop;
      held_.resize(held_.size() - dropped);
      return finish();
    }
  }
  if (include_match_) return std::exchange(held_, {});

  std::size_t undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.progress);
  std::string safe = held_.substr(0, held_.size() - undecided);
  held_.erase(0, safe.size());
  return safe;
}

std::string StopStrings::finish() {
  for (Search& search : searches_) search.progress = 0;
  return std::exchange(held_, {});
}

}  // namespace moesaic
