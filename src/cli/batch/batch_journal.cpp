#include "cli/batch/batch_journal.h"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr std::size_t kKeyDigits = 32;
constexpr std::size_t kRowStart = 1 + kKeyDigits + 1;
constexpr std::string_view kJournalStart = R"({"moesaic_batch":)";

// The last line of a file may have been cut short by a crash.
bool read_whole_line(std::ifstream& file, std::string& line) {
  return std::getline(file, line) && !file.eof();
}

}  // namespace

std::string text_key(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(kKeyDigits / 2), ""));
}

BatchJournal::BatchJournal(std::filesystem::path path, const Json& settings)
    : path_(std::move(path)), file_(path_), reader_(path_, std::ios::binary) {
  if (!file_.try_lock()) fail("{}: another run is writing this batch", path_.string());
  if (!reader_) fail("{}: the file cannot be read", path_.string());
  std::string header;
  const bool has_header = read_whole_line(reader_, header);
  if (!header.starts_with(kJournalStart) && (has_header || !kJournalStart.starts_with(header)))
    fail("{}: the results would wait in this file, but it holds something else; move it away",
         path_.string());

  size_ = header.size() + 1;
  for (std::string line; read_whole_line(reader_, line); size_ += line.size() + 1) {
    if (line.starts_with('+') && line.size() > kRowStart &&
        Json::accept(std::string_view(line).substr(kRowStart)))
      earlier_.emplace(line.substr(1, kKeyDigits), size_ + kRowStart);
  }
  has_results_ = !earlier_.empty();
  if (has_results_) {
    check_settings(header, settings);
    std::filesystem::resize_file(path_, size_);
    return;
  }
  std::filesystem::permissions(path_,
                               std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  file_.clear();
  file_.append(fmt::format("{}{}}}\n", kJournalStart, to_text(settings)));
  size_ = file_.size();
}

BatchJournal::~BatchJournal() {
  std::error_code ignored;
  if (!has_results_) std::filesystem::remove(path_, ignored);
}

void BatchJournal::check_settings(const std::string& header, const Json& settings) const {
  Json earlier = parse_json(header, path_.string()).front();
  for (const auto& [name, value] : settings.items()) {
    if (to_text(earlier[name]) == to_text(value)) continue;
    fail(
        "{}: these results were made with another {}; restore it to resume, or delete the file to start "
        "again",
        path_.string(), name);
  }
}

std::optional<BatchJournal::Offset> BatchJournal::claim(std::string_view line) {
  if (earlier_.empty()) return std::nullopt;
  const auto found = earlier_.extract(text_key(line));
  return found ? std::optional(found.mapped()) : std::nullopt;
}

BatchJournal::Offset BatchJournal::add(std::string_view line, std::string_view row, bool succeeded) {
  const std::string record = fmt::format("{}{} {}\n", succeeded ? '+' : '-', text_key(line), row);
  file_.append(record);
  has_results_ |= succeeded;
  return std::exchange(size_, size_ + record.size()) + kRowStart;
}

std::string BatchJournal::row(Offset offset) {
  reader_.clear();
  reader_.seekg(static_cast<std::streamoff>(offset));
  std::string text;
  if (!read_whole_line(reader_, text)) fail("{}: a result cannot be read back", path_.string());
  return text;
}

}  // namespace moesaic
