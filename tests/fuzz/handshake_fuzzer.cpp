#include "cluster/control/membership.h"
#include "cluster/messages.h"
#include "comm/net/frame.h"
#include "fuzz/fuzzing.h"

// What comes on a control connection, as the greeting or within TLS; or one message between engines.
void moesaic::fuzz(std::string_view input) {
  tolerate([&] { message::decode(input); });
  const comm::JoinOptions head{.head = true, .all_replicas = 4, .facts = {{"a", "b"}}};
  comm::ChecksumTable checksums;
  while (const std::optional<comm::ParsedFrame> parsed = comm::parse_frame(input, 1 << 16)) {
    const comm::Frame& frame = parsed->frame;
    require(comm::encode(frame) == input.substr(0, parsed->bytes));
    input.remove_prefix(parsed->bytes);
    const std::span fields(frame.fields);
    if (frame.kind == comm::FrameKind::Hello) {
      const comm::Application application = comm::parse_application(fields);
      const std::vector members{head.self, application.member};
      if (const auto objection = comm::objection(head, std::span(members).first(1), application)) {
        require(comm::printable(*objection).find('\n') == std::string::npos);
      } else {
        comm::missing_replicas(members, head.all_replicas);
      }
    } else if (frame.kind == comm::FrameKind::Checksums) {
      require(checksums.add("a node", fields).value_or("").find('\n') == std::string::npos);
    } else if (frame.kind == comm::FrameKind::Roster) {
      for (const comm::Member& member : comm::parse_members(fields.subspan(1))) comm::describe(member, false);
    } else if (frame.kind == comm::FrameKind::Message) {
      message::decode(fields[2]);
    }
  }
}
