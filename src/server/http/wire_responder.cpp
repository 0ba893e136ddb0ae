#include "server/http/wire_responder.h"

#include <boost/beast/http/status.hpp>

#include "core/log.h"

namespace moesaic {
namespace {

std::string header_lines(const HttpHeaders& headers) {
  std::string lines;
  for (const auto& [name, value] : headers) lines += fmt::format("{}: {}\r\n", name, value);
  return lines;
}

}  // namespace

std::string Framing::head(int status, std::string_view headers) const {
  const std::string_view reason = obsolete_reason(boost::beast::http::int_to_status(status));
  return fmt::format("HTTP/1.1 {} {}\r\n{}{}{}\r\n", status, reason, headers, added_headers,
                     keep_alive ? "" : "Connection: close\r\n");
}

std::string Framing::head_of(const HttpResponse& response) const {
  std::size_t length = response.body.size();
  for (const std::string& block : response.more_body) length += block.size();
  std::string headers = fmt::format("Content-Length: {}\r\n", length);
  if (length > 0) headers += fmt::format("Content-Type: {}\r\n", response.content_type);
  headers += header_lines(response.headers);
  return head(response.status, headers);
}

std::string Framing::piece(std::string_view bytes) const {
  return chunked && !bytes.empty() ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : std::string(bytes);
}

void WireResponder::add_headers(const HttpHeaders& headers) {
  framing_.added_headers += header_lines(headers);
}

void WireResponder::send(HttpResponse response) {
  if (response.logged) log_status(response.status);
  std::vector<std::string> blocks{framing_.head_of(response)};
  if (!framing_.omit_body) {
    blocks.push_back(std::move(response.body));
    std::ranges::move(response.more_body, std::back_inserter(blocks));
  }
  for (const std::string& block : blocks) memory_->add_regardless(block.size());
  outlet_(std::move(blocks), true);
}

void WireResponder::open_stream(std::string_view content_type) {
  log_status(200);
  streaming_ = true;
  pass_on(framing_.head(200, fmt::format("Content-Type: {}\r\nCache-Control: no-cache\r\n{}", content_type,
                                         framing_.chunked ? "Transfer-Encoding: chunked\r\n" : "")),
          false);
}

void WireResponder::write(std::string_view bytes) {
  std::vector<std::string> blocks;
  memory_->add(blocks.emplace_back(framing_.piece(bytes)).size());
  outlet_(std::move(blocks), false);
}

void WireResponder::close_stream(std::string_view last_bytes) {
  pass_on(framing_.piece(last_bytes) + (framing_.chunked ? "0\r\n\r\n" : ""), true);
}

std::string WireResponder::keep_alive_comment() const {
  return streaming_ ? framing_.piece(": keep-alive\n\n") : "";
}

void WireResponder::pass_on(std::string bytes, bool last) {
  memory_->add_regardless(bytes.size());
  outlet_({std::move(bytes)}, last);
}

void WireResponder::log_status(int status) const {
  if (!log_entry_.empty()) log::info("{} {}", log_entry_, status);
}

}  // namespace moesaic
