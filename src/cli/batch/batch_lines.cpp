#include "cli/batch/batch_lines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/json_view.h"
#include "core/text.h"
#include "core/utf8.h"
#include "generate/events.h"
#include "server/http/http_server.h"
#include "server/json_text.h"

namespace moesaic {
namespace {

constexpr std::array<std::string_view, 4> kBatchRoutes{"/v1/chat/completions", "/v1/completions",
                                                       "/v1/responses", "/v1/messages"};

bool looks_like_object(const BatchLine& line) {
  return line.text.starts_with('{') && line.text.ends_with('}');
}

// Azure's batches leave out the version.
std::string read_batch_route(const JsonView& url) {
  for (const std::string_view route : kBatchRoutes) {
    if (url.required_string() == route || "/v1" + url.required_string() == route) return std::string(route);
  }
  url.reject(fmt::format("is \"{:.100}\", and must be one of {}", url.required_string(),
                         fmt::join(kBatchRoutes, ", ")));
}

}  // namespace

std::vector<BatchLine> split_batch(std::string_view text, std::string_view name) {
  std::vector<BatchLine> lines;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    // Files that have been joined keep their byte order marks.
    if (const std::string_view json = trim(utf8::without_byte_order_mark(line)); !json.empty())
      lines.push_back({number, json});
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  if (lines.empty()) return lines;
  if (lines.front().text.starts_with('[') && Json::accept(text))
    fail(
        "{}: the file is one JSON array, but a batch has one request on each line; `jq -c '.[]'` converts it",
        name);
  if (std::ranges::none_of(lines, looks_like_object)) {
    fail("{}: no line is a JSON object, but a batch has one whole request on each line{}", name,
         lines.front().text == "{" ? "; `jq -c .` converts indented JSON" : "");
  }
  return lines;
}

HttpRequest read_batch_line(const BatchLine& line, Json& custom_id) {
  if (const std::size_t limit = HttpLimits().body_bytes; line.text.size() > limit)
    fail("the line is over {} bytes", limit);
  // The id is read from a repaired copy, so that even a line in another encoding gets a row that can be
  // matched.
  const bool is_utf8 = utf8::is_valid(line.text);
  const JsonView fields =
      JsonView::parse(is_utf8 ? std::string(line.text) : utf8::repaired(line.text), "the request");
  const JsonView id = fields["custom_id"].required();
  custom_id = id.json().is_number() ? id.json() : Json(id.required_string());
  if (!is_utf8) fail("the line is not UTF-8; save the file as UTF-8");

  if (!equal_ignoring_case(fields["method"].string().value_or("POST"), "POST"))
    fields["method"].reject("must be \"POST\"");
  HttpRequest request{.method = "POST", .path = read_batch_route(fields["url"])};
  const JsonView body = fields["body"].required();
  if (body["stream"].boolean().value_or(false)) body["stream"].reject("must be false in a batch");
  request.body = body.text();
  request.arrived = std::chrono::steady_clock::now();
  request.access = {.authorized = true};
  return request;
}

std::string batch_row(const BatchLine& line, const Json& custom_id, const HttpResponse& reply) {
  std::string body = reply.body;
  for (const std::string& block : reply.more_body) body += block;
  // A model may break lines within a call's input. In JSON, such a break can only be white space.
  std::ranges::replace_if(body, [](char byte) { return byte == '\n' || byte == '\r'; }, ' ');

  Json error;
  if (reply.status != 200) {
    const Json details = parse_json(body, "an error").at("error");
    error = {{"code", details.at("type")},
             {"message", fmt::format("line {}: {}", line.number, details.at("message").get<std::string>())}};
  }
  const std::string id = random_id();
  return with_member({{"id", "batch_req_" + id}, {"custom_id", custom_id}, {"error", error}}, "response",
                     with_member({{"status_code", reply.status}, {"request_id", "req_" + id}}, "body", body));
}

}  // namespace moesaic
