#pragma once

#include <vector>

#include "comm/row_copies.h"
#include "comm/transfer.h"

namespace moesaic::comm {

// Carries out one rank's part of transfers, in the host's memory. A node's first rank also does the node's
// sending and receiving, in which a row goes to another node once, however many ranks there take from it.
class HostExchange {
 public:
  HostExchange(Communicator& communicator, int rank, Executable& threads)
      : communicator_(communicator), rank_(rank), copies_(threads) {}

  // On return `to` is filled, and nobody is reading the offer any more.
  void carry(const Transfer& transfer, const Communicator::Offer& offer, BufferView to);

 private:
  void exchange_with_other_nodes(const Transfer& transfer);
  // Finds what a node takes from a rank, and returns how many bytes that is. It leaves `data` unplaced.
  std::size_t gather_needs(const Transfer& transfer, int source, int node, Communicator::Delivery& needs);
  void pack(int source, const Communicator::Delivery& needs);
  void take_from(int source, BufferView to);

  Communicator& communicator_;
  const int rank_;
  RowCopies copies_;

  // Kept from one transfer to the next, for their memory.
  SendList send_list_;
  std::vector<IndexRange> stretches_;
  std::vector<Communicator::Delivery> outgoing_;  // for each node and, within it, each local rank
  std::vector<std::byte> sent_, received_;
  std::vector<std::size_t> sent_bytes_, received_bytes_;
};

}  // namespace moesaic::comm
