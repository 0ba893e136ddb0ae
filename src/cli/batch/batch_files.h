#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// A batch is read from, and written to, a file, a pipe or an HTTP URL. Faults are Errors that name the place.
namespace moesaic {

// Returns the text as read_text_file() does, but with any bytes that are not UTF-8 still in it.
std::string read_batch_text(const std::string& place);

class BatchOutput {
 public:
  using Write = std::function<void(std::string_view)>;

  // Checks that the output can be written, and is not the input.
  BatchOutput(std::string place, const std::string& input, const std::optional<std::string>& tmp_dir);

  // Returns where the results wait until all of them are there.
  const std::filesystem::path& journal_path() const { return journal_path_; }
  // Calls `fill`, which writes the whole output. A file is replaced only once that has succeeded.
  void publish(const std::function<void(const Write&)>& fill) const;

 private:
  std::string place_;
  std::filesystem::path file_;  // The path is empty for a URL or a stream.
  std::filesystem::path journal_path_;
};

}  // namespace moesaic
