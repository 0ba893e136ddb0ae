#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "cli/batch/batch_files.h"
#include "cli/batch/batch_journal.h"
#include "cli/batch/batch_lines.h"
#include "server/http/http.h"

namespace moesaic {

// Gives a batch's lines to the server's routes, as if each had come over HTTP, and collects the replies.
class BatchRun {
 public:
  // Takes up what earlier runs have left in the journal, which must outlive this object.
  BatchRun(std::vector<BatchLine> lines, BatchJournal& journal);

  std::size_t size() const { return lines_.size(); }
  std::size_t done() const { return done_; }
  std::size_t errors() const { return errors_; }

  // Returns once every line has a row, or `goes_on` has returned false, which cancels the open requests.
  void run(const HttpHandler& handler, std::size_t max_inflight, const std::function<bool()>& goes_on);
  // Writes the rows in the order of the input. Every line must have one.
  void write_rows(const BatchOutput::Write& write);

 private:
  void record(std::size_t index, const Json& custom_id, const HttpResponse& reply);

  const std::vector<BatchLine> lines_;
  BatchJournal& journal_;
  std::vector<std::optional<BatchJournal::Offset>> rows_;  // by line
  std::size_t done_ = 0;
  std::size_t errors_ = 0;
};

}  // namespace moesaic
