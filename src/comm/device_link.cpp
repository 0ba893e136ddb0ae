#include "comm/device_link.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "comm/node_all_gather.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

struct LinkInfo {
  DeviceLink::DeviceId device;
  DeviceLink::UniqueId id;         // set only by rank 0
  std::array<char, 256> obstacle;  // padded with zeros
};
static_assert(sizeof(LinkInfo) <= sizeof(Communicator::BootstrapData));

// Returns what every rank of the deployment says of its link.
std::vector<LinkInfo> gather_link_info(Communicator& communicator, int rank, DeviceLink& link) {
  LinkInfo own{.device = link.device()};
  link.obstacle().copy(own.obstacle.data(), own.obstacle.size());
  if (rank == 0 && own.obstacle.front() == '\0') own.id = link.make_unique_id();
  std::memcpy(communicator.bootstrap_data()[rank].data(), &own, sizeof own);
  communicator.barrier(rank, Communicator::Group::All);
  if (rank == communicator.local_ranks().first)
    NodeAllGather<Communicator::BootstrapData>(communicator,
                                               &ParallelLayout::ranks_of_node)(communicator.bootstrap_data());
  communicator.barrier(rank, Communicator::Group::All);

  std::vector<LinkInfo> all;
  for (const Communicator::BootstrapData& data : communicator.bootstrap_data())
    std::memcpy(&all.emplace_back(), data.data(), sizeof own);
  return all;
}

std::string first_obstacle(const std::vector<LinkInfo>& all) {
  std::map<DeviceLink::DeviceId, int> users;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (const auto [user, alone] = users.emplace(all[rank].device, rank); !alone)
      return fmt::format("ranks {} and {} share a GPU (see CUDA_VISIBLE_DEVICES)", user->second, rank);
  }
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const auto& text = all[rank].obstacle;
    if (text.front() != '\0')
      return fmt::format("on rank {}, {}", rank, std::string(text.begin(), std::ranges::find(text, '\0')));
  }
  return "";
}

}  // namespace

std::unique_ptr<DeviceLink> connect_link(Communicator& communicator, int rank,
                                         std::unique_ptr<DeviceLink> link, const LinkMemory& memory) {
  const std::vector<LinkInfo> all = gather_link_info(communicator, rank, *link);
  const bool reports = rank == communicator.local_ranks().first;
  if (const std::string obstacle = first_obstacle(all); !obstacle.empty()) {
    if (reports) log::warning("Collectives pass through the host's memory, which is slow: {}", obstacle);
    return nullptr;
  }
  link->connect({all.front().id, {communicator.layout(), rank}, memory, [&communicator] {
                   communicator.throw_if_aborted();
                 }});
  if (reports) log::info("{} carries the collectives between {} GPUs", link->name(), all.size());
  return link;
}

}  // namespace moesaic::comm
