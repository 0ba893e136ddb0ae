#include "server/http/wire_responder.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/message.hpp>

#include "core/log.h"

namespace moesaic {
namespace {

namespace http = boost::beast::http;
using boost::beast::buffers_to_string;

// A body goes to the socket from the blocks in which it was made, so Beast's message holds only the head.
using ResponseHead = http::response<http::empty_body>;

void add_fields(ResponseHead& head, const HttpHeaders& headers) {
  for (const auto& [name, value] : headers) head.insert(name, value);
}

std::string serialize_head(ResponseHead& head, const Framing& framing) {
  add_fields(head, framing.added_headers);
  head.keep_alive(framing.keep_alive);
  return buffers_to_string(http::fields::writer(head, head.version(), head.result_int()).get());
}

}  // namespace

std::string Framing::continue_head() {
  ResponseHead head;
  head.result(http::status::continue_);
  return serialize_head(head, {.keep_alive = true});
}

std::string Framing::whole_head(const HttpResponse& response) const {
  std::size_t length = response.body.size();
  for (const std::string& block : response.more_body) length += block.size();
  ResponseHead head;
  head.result(static_cast<unsigned>(response.status));
  head.content_length(length);
  if (length > 0) head.set(http::field::content_type, response.content_type);
  add_fields(head, response.headers);
  return serialize_head(head, *this);
}

std::string Framing::stream_head(std::string_view content_type) const {
  ResponseHead head;
  head.set(http::field::content_type, content_type);
  head.set(http::field::cache_control, "no-cache");
  head.chunked(chunked);
  return serialize_head(head, *this);
}

// An empty chunk would end the stream.
std::string Framing::stream_part(std::string_view bytes) const {
  if (!chunked || bytes.empty()) return std::string(bytes);
  return buffers_to_string(http::make_chunk(boost::asio::const_buffer(bytes.data(), bytes.size())));
}

std::string Framing::stream_end() const { return chunked ? buffers_to_string(http::make_chunk_last()) : ""; }

void WireResponder::add_headers(const HttpHeaders& headers) {
  framing_.added_headers.insert(framing_.added_headers.end(), headers.begin(), headers.end());
}

void WireResponder::send(HttpResponse response) {
  if (response.logged) log_status(response.status);
  ReplyBytes bytes{.first = framing_.whole_head(response), .last = true};
  if (!framing_.omit_body) {
    bytes.more = std::move(response.more_body);
    bytes.more.insert(bytes.more.begin(), std::move(response.body));
  }
  send_unrefused(std::move(bytes));
}

void WireResponder::open_stream(std::string_view content_type, std::string_view keep_alive) {
  log_status(200);
  keep_alive_ = keep_alive;
  streaming_ = true;
  send_unrefused({.first = framing_.stream_head(content_type)});
}

void WireResponder::write(std::string_view bytes) {
  std::string part = framing_.stream_part(bytes);
  memory_->add(part.size());
  sink_({.first = std::move(part)});
}

void WireResponder::close_stream(std::string_view last_bytes) {
  send_unrefused({.first = framing_.stream_part(last_bytes) + framing_.stream_end(), .last = true});
}

std::string WireResponder::keep_alive_bytes() const {
  return streaming_ ? framing_.stream_part(keep_alive_) : "";
}

// Unlike the bytes of write(), these are never refused by the budget.
void WireResponder::send_unrefused(ReplyBytes bytes) {
  memory_->add_regardless(bytes.first.size());
  for (const std::string& block : bytes.more) memory_->add_regardless(block.size());
  sink_(std::move(bytes));
}

void WireResponder::log_status(int status) const {
  if (!log_entry_.empty()) log::info("{} {}", log_entry_, status);
}

}  // namespace moesaic
