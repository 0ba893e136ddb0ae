#pragma once

#include <cstddef>
#include <vector>

#include "comm/transfer.h"
#include "core/threads/thread_pool.h"

namespace moesaic::comm {

// A HostExchange runs one rank's part of transfers in host memory. A node's first rank also does the node's
// sending and receiving, in which a row goes to another node once, however many ranks there need it.
class HostExchange {
 public:
  // `threads`, which may be null, help with large copies.
  HostExchange(Communicator& communicator, int rank, ThreadPool* threads)
      : communicator_(communicator), rank_(rank), threads_(threads) {}

  // On return `to` is filled, and no rank is reading `from` any more.
  void run(const Transfer& transfer, BufferView from, BufferView to);

 private:
  using PackedRows = Communicator::PackedRows;

  // The views start at the first byte to copy.
  struct Copy {
    BufferView from, to;
    int rows, bytes;
  };

  void exchange_with_other_nodes(const Transfer& transfer);
  // Finds what a node needs from a rank, and returns how many bytes that is. It leaves `data` unplaced.
  std::size_t find_needed_rows(const Transfer& transfer, int source, int node, PackedRows& needed);
  void pack(int source, const PackedRows& needed);
  void receive_from(int source, BufferView to);

  void add_copy(const Copy& copy);
  void run_copies();

  Communicator& communicator_;
  const int rank_;
  ThreadPool* const threads_;

  // The members below are kept from one transfer to the next, so that a step does not allocate.
  std::vector<Copy> copies_;
  std::size_t copy_bytes_ = 0;
  SendList send_list_;
  std::vector<IndexRange> row_ranges_;
  std::vector<PackedRows> outgoing_;  // for each node and, within it, each local rank
  std::vector<std::byte> sent_, received_;
  std::vector<std::size_t> sent_bytes_, received_bytes_;
};

}  // namespace moesaic::comm
