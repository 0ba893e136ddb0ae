#include "comm/device_exchange.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "comm/all_gather.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

struct Introduction {
  DeviceLink::DeviceId device;
  DeviceLink::Ticket ticket;       // only from rank 0
  std::array<char, 256> obstacle;  // padded with zeros
};
static_assert(sizeof(Introduction) <= sizeof(Communicator::Notice));

// Returns those of all ranks.
std::vector<Introduction> introduce(Communicator& communicator, int rank, DeviceLink& link) {
  Introduction own{.device = link.device()};
  link.obstacle().copy(own.obstacle.data(), own.obstacle.size());
  if (rank == 0 && own.obstacle.front() == '\0') own.ticket = link.issue_ticket();
  std::memcpy(communicator.notices()[rank].data(), &own, sizeof own);
  communicator.meet(rank, Communicator::Group::All);
  if (rank == communicator.local_ranks().first)
    NodeAllGather<Communicator::Notice>(communicator, &ParallelLayout::ranks_of_node)(communicator.notices());
  communicator.meet(rank, Communicator::Group::All);

  std::vector<Introduction> all;
  for (const Communicator::Notice& notice : communicator.notices())
    std::memcpy(&all.emplace_back(), notice.data(), sizeof own);
  return all;
}

std::string first_obstacle(const std::vector<Introduction>& all) {
  std::map<DeviceLink::DeviceId, int> tenants;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (const auto [tenant, alone] = tenants.emplace(all[rank].device, rank); !alone)
      return fmt::format("ranks {} and {} share a GPU (see CUDA_VISIBLE_DEVICES)", tenant->second, rank);
  }
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const auto& text = all[rank].obstacle;
    if (text.front() != '\0')
      return fmt::format("on rank {}, {}", rank, std::string(text.begin(), std::ranges::find(text, '\0')));
  }
  return "";
}

}  // namespace

std::unique_ptr<DeviceExchange> DeviceExchange::create(Communicator& communicator, int rank,
                                                       std::unique_ptr<DeviceLink> link,
                                                       std::size_t staging_bytes) {
  const std::vector<Introduction> all = introduce(communicator, rank, *link);
  const bool reports = rank == communicator.local_ranks().first;
  if (const std::string obstacle = first_obstacle(all); !obstacle.empty()) {
    if (reports) log::warning("Collectives pass through the host's memory, which is slow: {}", obstacle);
    return nullptr;
  }
  link->connect({all.front().ticket, communicator.layout().ranks(), rank, staging_bytes,
                 [&communicator] { communicator.throw_if_aborted(); }});
  if (reports) log::info("{} carries the collectives between {} GPUs", link->name(), all.size());
  return std::make_unique<DeviceExchange>(communicator.layout(), rank, std::move(link));
}

void DeviceExchange::carry(const Transfer& transfer, BufferView from, BufferView to) {
  const IndexRange partners = transfer.partners(layout_, rank_);
  for (int index = 0; index < partners.count; ++index) {
    going_[index].runs.clear();
    coming_[index].runs.clear();
    transfer.describe(rank_, partners.first + index, going_[index]);
    transfer.describe(partners.first + index, rank_, coming_[index]);
  }
  link_->exchange(partners.first, std::span(going_).first(partners.count),
                  std::span(coming_).first(partners.count), from, to);
}

}  // namespace moesaic::comm
