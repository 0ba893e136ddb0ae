#include "comm/host_exchange.h"

#include <algorithm>
#include <climits>
#include <numeric>

namespace moesaic::comm {
namespace {

BufferView from(BufferView view, int row, int byte) { return {view.row(row) + byte, view.stride}; }

// Lays the deliveries one after another, and makes room for them.
template <typename Deliveries>
void place(Deliveries deliveries, const std::vector<std::size_t>& node_bytes,
           std::vector<std::byte>& memory) {
  memory.resize(std::max(memory.size(), std::reduce(node_bytes.begin(), node_bytes.end())));
  std::byte* next = memory.data();
  for (Communicator::Delivery& delivery : deliveries) {
    delivery.data.data = next;
    next += delivery.rows_before.back() * delivery.data.stride;
  }
}

}  // namespace

void HostExchange::carry(const Transfer& transfer, const Communicator::Offer& offer, BufferView to) {
  const Communicator::Group group = transfer.group();
  const ParallelLayout& layout = communicator_.layout();
  communicator_.offer(rank_) = offer;
  communicator_.meet(rank_, group);
  if (group == Communicator::Group::All && layout.nodes() > 1) {
    if (rank_ == communicator_.local_ranks().first) exchange_with_other_nodes(transfer);
    communicator_.meet(rank_, group);
  }

  const IndexRange sources = transfer.partners(layout, rank_);
  for (int source = sources.first; source < sources.end(); ++source) {
    send_list_.runs.clear();
    transfer.describe(source, rank_, send_list_);
    take_from(source, to);
  }
  copies_.run();
  communicator_.meet(rank_, group);
}

void HostExchange::take_from(int source, BufferView to) {
  const IndexRange bytes = send_list_.from_bytes;
  for (const SendList::Run& run : send_list_.runs) {
    const BufferView target = from(to, run.to_row, send_list_.to_byte);
    if (communicator_.local_ranks().holds(source)) {
      copies_.add(from(communicator_.offer(source).rows, run.from_row, bytes.first), target, run.rows,
                  bytes.count);
      continue;
    }
    const Communicator::Delivery& delivery = communicator_.deliveries()[source];
    const auto stretch = std::ranges::upper_bound(delivery.rows, run.from_row, {}, &IndexRange::first) - 1;
    const int row = delivery.rows_before[stretch - delivery.rows.begin()] + run.from_row - stretch->first;
    copies_.add(from(delivery.data, row, bytes.first - delivery.bytes.first), target, run.rows, bytes.count);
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
    sent_bytes_[node] += gather_needs(transfer, local.first + index % local.count, node, outgoing_[index]);
  }
  for (int source = 0; source < layout.ranks(); ++source) {
    received_bytes_[layout.node_of(source)] +=
        gather_needs(transfer, source, communicator_.node(), communicator_.deliveries()[source]);
  }
  place(std::span(outgoing_), sent_bytes_, sent_);
  place(communicator_.deliveries(), received_bytes_, received_);

  for (int index = 0; index < std::ssize(outgoing_); ++index)
    pack(local.first + index % local.count, outgoing_[index]);
  copies_.run();
  communicator_.network()->all_to_all(sent_.data(), sent_bytes_, received_.data(), received_bytes_);
}

std::size_t HostExchange::gather_needs(const Transfer& transfer, int source, int node,
                                       Communicator::Delivery& needs) {
  const IndexRange targets = communicator_.layout().node_of(source) == node
                                 ? IndexRange{}
                                 : communicator_.layout().ranks_of_node(node);
  int first_byte = INT_MAX;
  int end_byte = 0;
  stretches_.clear();
  for (int target = targets.first; target < targets.end(); ++target) {
    send_list_.runs.clear();
    transfer.describe(source, target, send_list_);
    for (const SendList::Run& run : send_list_.runs) {
      stretches_.push_back({run.from_row, run.rows});
      first_byte = std::min(first_byte, send_list_.from_bytes.first);
      end_byte = std::max(end_byte, send_list_.from_bytes.end());
    }
  }

  std::ranges::sort(stretches_, {}, &IndexRange::first);
  needs.rows.clear();
  for (const IndexRange stretch : stretches_) {
    if (needs.rows.empty() || stretch.first > needs.rows.back().end()) needs.rows.push_back(stretch);
    IndexRange& last = needs.rows.back();
    last.count = std::max(last.count, stretch.end() - last.first);
  }
  needs.rows_before.assign(1, 0);
  for (const IndexRange stretch : needs.rows)
    needs.rows_before.push_back(needs.rows_before.back() + stretch.count);
  needs.bytes = stretches_.empty() ? IndexRange{} : IndexRange{first_byte, end_byte - first_byte};
  needs.data.stride = needs.bytes.count;
  return needs.rows_before.back() * needs.data.stride;
}

void HostExchange::pack(int source, const Communicator::Delivery& needs) {
  const Communicator::Offer& offer = communicator_.offer(source);
  for (std::size_t index = 0; index < needs.rows.size(); ++index) {
    copies_.add(from(offer.rows, needs.rows[index].first, needs.bytes.first),
                from(needs.data, needs.rows_before[index], 0), needs.rows[index].count, needs.bytes.count);
  }
}

}  // namespace moesaic::comm
