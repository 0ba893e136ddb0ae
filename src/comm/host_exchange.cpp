#include "comm/host_exchange.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>
#include <span>

namespace moesaic::comm {
namespace {

// One thread copies this much in about the time that it takes to call the others.
constexpr int kCopyTaskBytes = 32 << 10;

BufferView subview(BufferView view, int row, int byte) { return {view.row(row) + byte, view.stride}; }

// Grows the memory if need be, and lays the packed rows in it one after another.
void place(std::span<Communicator::PackedRows> all, const std::vector<std::size_t>& node_bytes,
           std::vector<std::byte>& memory) {
  memory.resize(std::max(memory.size(), std::reduce(node_bytes.begin(), node_bytes.end())));
  std::byte* next = memory.data();
  for (Communicator::PackedRows& packed : all) {
    packed.data.data = next;
    next += packed.first_rows.back() * packed.data.stride;
  }
}

}  // namespace

void HostExchange::run(const Transfer& transfer, BufferView from, BufferView to) {
  const Communicator::Group group = transfer.group();
  const ParallelLayout& layout = communicator_.layout();
  communicator_.send_buffer(rank_) = from;
  communicator_.barrier(rank_, group);
  if (group == Communicator::Group::All && layout.nodes() > 1) {
    if (rank_ == communicator_.local_ranks().first) exchange_with_other_nodes(transfer);
    communicator_.barrier(rank_, group);
  }

  const IndexRange sources = transfer.ranks(layout, rank_);
  for (int source = sources.first; source < sources.end(); ++source) {
    send_list_.runs.clear();
    transfer.describe(source, rank_, send_list_);
    receive_from(source, to);
  }
  run_copies();
  communicator_.barrier(rank_, group);
}

void HostExchange::receive_from(int source, BufferView to) {
  const IndexRange bytes = send_list_.from_bytes;
  for (const SendList::Run& run : send_list_.runs) {
    BufferView from;
    if (communicator_.local_ranks().holds(source)) {
      from = subview(communicator_.send_buffer(source), run.from_row, bytes.first);
    } else {
      const PackedRows& packed = communicator_.received_rows()[source];
      const auto range = std::ranges::upper_bound(packed.rows, run.from_row, {}, &IndexRange::first) - 1;
      const int row = packed.first_rows[range - packed.rows.begin()] + run.from_row - range->first;
      from = subview(packed.data, row, bytes.first - packed.bytes.first);
    }
    add_copy({from, subview(to, run.to_row, send_list_.to_byte), run.rows, bytes.count});
  }
}

void HostExchange::exchange_with_other_nodes(const Transfer& transfer) {
  const ParallelLayout& layout = communicator_.layout();
  const IndexRange local = communicator_.local_ranks();
  sent_bytes_.assign(layout.nodes(), 0);
  received_bytes_.assign(layout.nodes(), 0);
  outgoing_.resize(static_cast<std::size_t>(layout.nodes()) * local.count);
  for (int index = 0; index < std::ssize(outgoing_); ++index) {
    const int node = index / local.count;
    sent_bytes_[node] +=
        find_needed_rows(transfer, local.first + index % local.count, node, outgoing_[index]);
  }
  for (int source = 0; source < layout.ranks(); ++source) {
    received_bytes_[layout.node_of(source)] +=
        find_needed_rows(transfer, source, communicator_.node(), communicator_.received_rows()[source]);
  }
  place(outgoing_, sent_bytes_, sent_);
  place(communicator_.received_rows(), received_bytes_, received_);

  for (int index = 0; index < std::ssize(outgoing_); ++index)
    pack(local.first + index % local.count, outgoing_[index]);
  run_copies();
  communicator_.network()->all_to_all(sent_.data(), sent_bytes_, received_.data(), received_bytes_);
}

std::size_t HostExchange::find_needed_rows(const Transfer& transfer, int source, int node,
                                           PackedRows& needed) {
  const IndexRange targets = communicator_.layout().node_of(source) == node
                                 ? IndexRange{}
                                 : communicator_.layout().ranks_of_node(node);
  int first_byte = INT_MAX;
  int end_byte = 0;
  row_ranges_.clear();
  for (int target = targets.first; target < targets.end(); ++target) {
    send_list_.runs.clear();
    transfer.describe(source, target, send_list_);
    for (const SendList::Run& run : send_list_.runs) {
      row_ranges_.push_back({run.from_row, run.rows});
      first_byte = std::min(first_byte, send_list_.from_bytes.first);
      end_byte = std::max(end_byte, send_list_.from_bytes.end());
    }
  }

  std::ranges::sort(row_ranges_, {}, &IndexRange::first);
  needed.rows.clear();
  for (const IndexRange range : row_ranges_) {
    if (needed.rows.empty() || range.first > needed.rows.back().end()) needed.rows.push_back(range);
    IndexRange& last = needed.rows.back();
    last.count = std::max(last.count, range.end() - last.first);
  }
  needed.first_rows.assign(1, 0);
  for (const IndexRange range : needed.rows)
    needed.first_rows.push_back(needed.first_rows.back() + range.count);
  needed.bytes = row_ranges_.empty() ? IndexRange{} : IndexRange{first_byte, end_byte - first_byte};
  needed.data.stride = needed.bytes.count;
  return needed.first_rows.back() * needed.data.stride;
}

void HostExchange::pack(int source, const PackedRows& needed) {
  for (std::size_t index = 0; index < needed.rows.size(); ++index) {
    add_copy({subview(communicator_.send_buffer(source), needed.rows[index].first, needed.bytes.first),
              subview(needed.data, needed.first_rows[index], 0), needed.rows[index].count,
              needed.bytes.count});
  }
}

// Cuts the copy into tasks for the threads.
void HostExchange::add_copy(const Copy& copy) {
  const int task_rows = std::max(1, kCopyTaskBytes / copy.bytes);
  for (int row = 0; row < copy.rows; row += task_rows) {
    copies_.push_back({subview(copy.from, row, 0), subview(copy.to, row, 0),
                       std::min(task_rows, copy.rows - row), copy.bytes});
  }
  copy_bytes_ += static_cast<std::size_t>(copy.rows) * copy.bytes;
}

void HostExchange::run_copies() {
  const auto run_copy = [this](std::size_t index, int /*thread*/) {
    const Copy& copy = copies_[index];
    for (int row = 0; row < copy.rows; ++row) std::memcpy(copy.to.row(row), copy.from.row(row), copy.bytes);
  };
  if (threads_ != nullptr && copy_bytes_ > 2 * std::size_t{kCopyTaskBytes}) {
    threads_->for_each(copies_.size(), run_copy);
  } else {
    for (std::size_t index = 0; index < copies_.size(); ++index) run_copy(index, 0);
  }
  copies_.clear();
  copy_bytes_ = 0;
}

}  // namespace moesaic::comm
