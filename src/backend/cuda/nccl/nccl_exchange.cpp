#include "backend/cuda/nccl/nccl_exchange.h"

#include <utility>

#include "core/error.h"

namespace moesaic::cuda {
namespace {

using comm::SendList;

constexpr std::size_t kMessageAlignment = sizeof(uint4);

// A message is a send list's rows in order, with nothing between them.
std::size_t message_bytes(const SendList& send_list) {
  std::size_t rows = 0;
  for (const SendList::Run& run : send_list.runs) rows += run.rows;
  return rows * send_list.from_bytes.count;
}

bool is_contiguous(const SendList& send_list, BufferView rows) {
  return send_list.runs.size() == 1 &&
         (send_list.runs.front().rows == 1 || std::cmp_equal(send_list.from_bytes.count, rows.stride));
}

BufferView source_of(const SendList& send_list, const SendList::Run& run, BufferView from) {
  return {from.row(run.from_row) + send_list.from_bytes.first, from.stride};
}

BufferView target_of(const SendList& send_list, const SendList::Run& run, BufferView to) {
  return {to.row(run.to_row) + send_list.to_byte, to.stride};
}

}  // namespace

NcclExchange::NcclExchange(NcclCommunicator& communicator, Rank rank, std::size_t staging_bytes)
    : communicator_(communicator),
      rank_(std::move(rank)),
      staging_bytes_(staging_bytes + 2 * kMessageAlignment * rank_.layout.ranks()),
      staging_(allocate_on_device(staging_bytes_)) {}

void NcclExchange::warm_up() {
  constexpr std::string_view kDoing = "greeting other GPUs";
  const int ranks = rank_.layout.ranks();
  const Stream stream = make_stream();
  const PinnedBlock pinned = allocate_pinned(ranks * sizeof(int));
  auto* const numbers = reinterpret_cast<int*>(pinned.get());
  numbers[rank_.number] = rank_.number + 1;
  const auto slot = [&](int rank) { return staging_.get() + rank * sizeof(int); };
  for (int peer = 0; peer < ranks; ++peer) {
    if (peer == rank_.number) continue;
    sends_.push_back({peer, slot(rank_.number), sizeof(int)});
    receives_.push_back({peer, slot(peer), sizeof(int)});
  }
  // A kernel's first launch may wait for the device, so it must not come behind one that waits for a peer.
  const auto copy = [&](std::byte* from, std::byte* to) {
    const Move move{{from, 0}, {to, 0}, 1, ranks * int{sizeof(int)}};
    check(launch_moves({&move, 1}, stream.get()), kDoing);
  };
  copy(pinned.get(), slot(0));
  communicator_.enqueue(sends_, receives_, stream.get());
  copy(slot(0), pinned.get());
  communicator_.synchronize(stream.get());
  for (int peer = 0; peer < ranks; ++peer) {
    if (numbers[peer] != peer + 1)
      fail("NCCL brought wrong bytes from rank {} to rank {}", peer, rank_.number);
  }
}

void NcclExchange::enqueue(const comm::Transfer& transfer, BufferView from, BufferView to,
                           cudaStream_t stream) {
  staged_ = 0;
  sends_.clear();
  receives_.clear();
  packing_.clear();
  unpacking_.clear();
  const IndexRange peers = transfer.ranks(rank_.layout, rank_.number);
  for (int peer = peers.first; peer < peers.end(); ++peer) {
    in_.runs.clear();
    transfer.describe(peer, rank_.number, in_);
    if (peer == rank_.number) {
      for (const SendList::Run& run : in_.runs)
        packing_.push_back(
            {source_of(in_, run, from), target_of(in_, run, to), run.rows, in_.from_bytes.count});
      continue;
    }
    if (!in_.runs.empty()) receives_.push_back({peer, unpack(in_, to), message_bytes(in_)});
    out_.runs.clear();
    transfer.describe(rank_.number, peer, out_);
    if (out_.runs.empty()) continue;
    const bool repeated = !sends_.empty() && out_ == last_sent_;
    sends_.push_back({peer, repeated ? sends_.back().data : pack(out_, from), message_bytes(out_)});
    std::swap(out_, last_sent_);
  }
  check(launch_moves(packing_, stream), "packing rows");
  communicator_.enqueue(sends_, receives_, stream);
  check(launch_moves(unpacking_, stream), "unpacking rows");
}

std::byte* NcclExchange::pack(const SendList& send_list, BufferView from) {
  if (is_contiguous(send_list, from)) return source_of(send_list, send_list.runs.front(), from).data;
  return stage(send_list, [&](const SendList::Run& run, BufferView staged) {
    packing_.push_back({source_of(send_list, run, from), staged, run.rows, send_list.from_bytes.count});
  });
}

std::byte* NcclExchange::unpack(const SendList& send_list, BufferView to) {
  if (is_contiguous(send_list, to)) return target_of(send_list, send_list.runs.front(), to).data;
  return stage(send_list, [&](const SendList::Run& run, BufferView staged) {
    unpacking_.push_back({staged, target_of(send_list, run, to), run.rows, send_list.from_bytes.count});
  });
}

template <typename Visit>
std::byte* NcclExchange::stage(const SendList& send_list, Visit visit) {
  std::byte* const message = staging_.get() + staged_;
  staged_ += round_up(message_bytes(send_list), kMessageAlignment);
  if (staged_ > staging_bytes_) fail("a collective outgrew its {} bytes of staging memory", staging_bytes_);
  BufferView next{message, static_cast<std::size_t>(send_list.from_bytes.count)};
  for (const SendList::Run& run : send_list.runs) {
    visit(run, next);
    next.data = next.row(run.rows);
  }
  return message;
}

}  // namespace moesaic::cuda
