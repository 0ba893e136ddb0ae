#pragma once

#include <array>
#include <cstdint>

namespace moesaic {

// A state slot holds what all recurrent layers know of one sequence at one position.
using StateSlotId = std::int32_t;
inline constexpr StateSlotId kNoStateSlot = -1;

// A StateUpdate tells the recurrent ops what one step does with one sequence's state.
//
// An op starts from `source`, and takes the update's tokens one by one: first those that it replays, and then
// the sequence's rows, each of which gets a result. The rows after the last store are tentative, as drafts
// are. They leave the stored state alone, and their inputs go to a log in that store's slot, from which the
// next step replays those that were accepted. A replayed token gives the state the same bits as a row would.
//
// No update of a step stores into a slot that another update reads or stores into.
struct StateUpdate {
  static constexpr int kMaxStores = 5;

  struct Store {
    std::int32_t after;  // this many of the update's tokens, which may be none
    StateSlotId slot;
  };

  StateSlotId source = kNoStateSlot;  // Without one, the state starts as zeros.
  std::int32_t replayed = 0;          // from the start of the source's log
  // A slot has two logs, so that one thread may write while another still reads. The update reads this one
  // and writes the other.
  std::int32_t log = 0;
  std::int32_t first_row = 0;
  std::int32_t rows = 0;  // at least 1
  // There is at least one store, and they are in order of `after`. The last is the sequence's own slot, which
  // may be the source, and comes after all replayed tokens. The others are snapshots for the prefix cache.
  std::int32_t store_count = 0;
  std::array<Store, kMaxStores> stores{};
};

}  // namespace moesaic
