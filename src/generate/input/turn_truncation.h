#pragma once

#include <functional>

namespace moesaic {

struct Chat;

// Drops as few of a chat's oldest messages as make it fit. The system messages at its start, the last user
// message and the last turn always stay, and tool results go together with their calls.
void drop_oldest_turns(Chat& chat, const std::function<bool(Chat)>& fits);

}  // namespace moesaic
