#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_set>
#include <vector>

#include "program/offload/expert_migration.h"
#include "program/offload/host_experts.h"

// With --cpu-moe, the host has all of a rank's routed experts, and the device has the busiest too.
namespace moesaic {

struct ExpertPlacement {
  int device_experts = 0;  // of each layer, over all ranks
  // Element [MoE layer][expert] says how busy that expert is expected to be. Missing layers count as even.
  std::vector<std::vector<std::int64_t>> load;
  Rank rank;
  // Experts on int8 activations then follow the load. They must give the same bits on both sides.
  bool migrates = false;
  std::function<void()> check_files = [] {};  // see ExpertMigration
};

// Returns whether both sides can have the same bits for the weight: its sums are of integers, and so exact.
bool can_migrate(const Weight& weight);

// An OffloadPlan is all that is settled before a weight is read.
struct OffloadPlan {
  // Adds the offload ops to the program.
  OffloadPlan(Program& program, const RowCounts& most_rows, const CompileOptions& options,
              std::span<const ExpertHost> expert_hosts, ExpertPlacement wanted);

  std::unordered_set<Weight> absent_weights() const;

  RowCounts capacity;
  ExpertPlacement placement;
  std::vector<ExpertLayer> layers;
  std::vector<ExpertMap> maps;  // of each layer
  HostExperts::Compiled hosts;
  std::vector<Buffer> device_buffers;  // as the device has compiled them
};

// An ExpertOffload runs the offload ops. The first only asks for the tokens, so that the device goes on with
// its own experts and the shared ones. The second computes the others meanwhile.
class ExpertOffload {
 public:
  ExpertOffload(OffloadPlan plan, DeviceAccess& device);

  void run(const Op& offload, const RowCounts& counts);

 private:
  const Buffer& buffer(BufferId id) const { return buffers_[static_cast<std::size_t>(id)]; }
  // Returns the next part of the pinned memory, with room for the buffer's rows.
  HostRows stage(BufferId id);
  HostRows download(BufferId id, const RowCounts& counts);
  void offload(const op::OffloadExperts& op, const RowCounts& counts);
  void await(const op::AwaitExperts& op);

  const RowCounts capacity_;
  const std::vector<Buffer> buffers_;
  const std::vector<ExpertLayer> layers_;
  std::vector<ExpertMap> maps_;
  DeviceAccess& device_;
  HostExperts hosts_;
  std::byte* staging_ = nullptr;
  std::optional<ExpertMigration> migration_;

  // These belong to the layer that is under way.
  std::size_t staged_ = 0;
  HostRows offsets_{}, source_rows_{};
  Event arrival_;
  HostExperts::Job job_;
};

}  // namespace moesaic
