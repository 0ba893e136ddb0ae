#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/append_file.h"
#include "core/json.h"

namespace moesaic {

// Returns 32 hexadecimal digits that stand for a text, in any build.
std::string text_key(std::string_view text);

// Keeps a batch's results on disk as they come, so that a run that is interrupted loses none of them.
//
// The first line is a JSON object of the settings that shape replies. Each further line is a mark, the
// text_key() of a request's line, a space, and the row of its result. The mark is + for a success, and - for
// an error, which a later run tries again. A result is found by its request's text, so lines may be added,
// mended or moved between runs.
class BatchJournal {
 public:
  using Offset = std::uint64_t;  // of a row in the file

  // Throws an Error if another run is using the file, or if it has results for other settings.
  BatchJournal(std::filesystem::path path, const Json& settings);
  // Removes the file if it has no result that is worth keeping.
  ~BatchJournal();
  BatchJournal(const BatchJournal&) = delete;
  BatchJournal& operator=(const BatchJournal&) = delete;

  // Returns an earlier run's success for this line. Each is given once, since equal lines are separate
  // samples.
  std::optional<Offset> claim(std::string_view line);
  // `row` must be a single line.
  Offset add(std::string_view line, std::string_view row, bool succeeded);
  // A row outlives the process as soon as it is added, and the machine once this has been called.
  void sync() { file_.flush_to_disk(); }
  std::string row(Offset offset);
  // The results have been written where they belong.
  void discard() { has_results_ = false; }

 private:
  void check_settings(const std::string& header, const Json& settings) const;

  const std::filesystem::path path_;
  hub::AppendFile file_;
  std::ifstream reader_;
  Offset size_ = 0;
  std::multimap<std::string, Offset> earlier_;  // by key
  bool has_results_ = false;
};

}  // namespace moesaic
