#include "cluster/control/membership.h"
#include "cluster/control/protocol.h"
#include "cluster/messages.h"
#include "comm/net/frame.h"
#include "fuzz/fuzzing.h"

namespace moesaic {
namespace {

void try_hello(std::string_view body) {
  const control::JoinOptions head{.head = true, .all_replicas = 4, .facts = {{"a", "b"}}};
  const control::Hello hello = control::decode_hello(body);
  const std::vector members{head.self, hello.member};
  if (const auto objection = control::objection(head, std::span(members).first(1), hello)) {
    require(comm::log_safe(*objection).find('\n') == std::string::npos);
  } else {
    control::missing_replicas(members, head.all_replicas);
  }
}

void try_packet(std::string_view body, control::ChecksumTable& table) {
  const control::Packet packet = control::decode_packet(body);
  if (const auto* roster = std::get_if<control::Roster>(&packet)) {
    for (const control::Member& member : roster->members)
      require(control::describe(member, false).find('\n') == std::string::npos);
    return;
  }
  require(control::encode(packet) == body);
  if (const auto* checksums = std::get_if<control::Checksums>(&packet)) {
    require(table.add("a node", checksums->values).value_or("").find('\n') == std::string::npos);
  } else if (const auto* envelope = std::get_if<control::Envelope>(&packet)) {
    message::decode(envelope->message);
  }
}

}  // namespace

// The input is the frames of a control link, or one message between engines.
void fuzz(std::string_view input) {
  tolerate([&] { message::decode(input); });
  control::ChecksumTable table;
  while (const std::optional<std::string_view> body = comm::parse_frame(input, 1 << 16)) {
    require(input.starts_with(comm::frame_header(body->size())));
    input.remove_prefix(comm::kFrameHeaderBytes + body->size());
    tolerate([&] { require(control::encode(control::decode_greeting(*body)) == *body); });
    tolerate([&] { try_hello(*body); });
    tolerate([&] { try_packet(*body, table); });
  }
}

}  // namespace moesaic
