#include "cli/batch/batch_lines.h"
#include "core/io/files.h"
#include "fuzz/fuzzing.h"
#include "generate/request_error.h"
#include "server/api_error.h"

namespace moesaic {

// The input is a batch's file. Each line that is not blank must come to one row of JSON.
void fuzz(std::string_view input) {
  const std::string text =
      decode_text(std::string(input), "the batch", {.allows_utf16 = true, .checks_utf8 = false});
  for (const BatchLine& line : split_batch(text, "the batch")) {
    Json custom_id;
    HttpResponse reply;
    try {
      reply.body = read_batch_line(line, custom_id).body;
    } catch (const Error&) {
      reply = error_reply(ApiError(current_request_error()));
    }
    const std::string row = batch_row(line, custom_id, reply);
    require(row.find('\n') == row.npos && Json::accept(row));
  }
}

}  // namespace moesaic
