#include "program/offload/expert_offload.h"

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

// Experts can take each other's memory only if they need the same.
bool experts_can_swap(const ExpertLayer& layer) {
  return std::ranges::all_of(layer.weights, [&](const std::vector<Weight>& expert) {
    return std::ranges::equal(expert, layer.weights.front(), [](const Weight& own, const Weight& first) {
      return can_migrate(own) && own->info().has_bias == first->info().has_bias;
    });
  });
}

}  // namespace

bool can_migrate(const Weight& weight) {
  return weight->info().activations.type == ActivationFormat::Type::Int8;
}

OffloadPlan::OffloadPlan(Program& program, const RowCounts& most_rows, const CompileOptions& options,
                         std::span<const ExpertHost> expert_hosts, ExpertPlacement wanted)
    : capacity(most_rows),
      placement(std::move(wanted)),
      layers(mark_expert_layers(program)),
      hosts(program, layers, capacity, options, expert_hosts) {
  const auto& [layout, number] = placement.rank;
  for (const ExpertLayer& layer : layers) {
    std::vector<std::int64_t> load;
    if (layer.moe_layer < std::ssize(placement.load)) load = placement.load[layer.moe_layer];
    load.resize(layer.all_experts);
    const IndexRange held{layout.experts_of(number, layer.all_experts).first,
                          static_cast<int>(layer.weights.size())};
    maps.emplace_back(held, placement.device_experts, load);
  }
}

std::unordered_set<Weight> OffloadPlan::absent_weights() const {
  std::unordered_set<Weight> absent;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    for (int expert = 0; const std::vector<Weight>& weights : layers[index].weights) {
      if (!maps[index].on_device(expert++)) absent.insert(weights.begin(), weights.end());
    }
  }
  return absent;
}

ExpertOffload::ExpertOffload(OffloadPlan plan, DeviceAccess& device)
    : capacity_(plan.capacity),
      buffers_(std::move(plan.device_buffers)),
      layers_(std::move(plan.layers)),
      maps_(std::move(plan.maps)),
      device_(device),
      hosts_(std::move(plan.hosts)) {
  std::size_t staging_bytes = 0;
  std::vector<ExpertMigration::Layer> migrating;
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    const ExpertLayer& layer = layers_[index];
    std::size_t bytes = buffer(layer.results).bytes(capacity_);
    for (const auto& [id, access] : operands_of(layer.operands)) bytes += buffer(id).bytes(capacity_);
    staging_bytes = std::max(staging_bytes, bytes);
    job_.offsets.reserve(layer.weights.size() + 1);
    job_.source_rows.reserve(buffer(layer.results).rows.count(capacity_));
    if (plan.placement.migrates && experts_can_swap(layer))
      migrating.push_back({&maps_[index], &layer.weights});
  }
  staging_ = device.allocate_pinned(staging_bytes);
  migration_.emplace(std::move(migrating), device.weight_slots(), std::move(plan.placement.check_files));
}

void ExpertOffload::run(const Op& offload_op, const RowCounts& counts) {
  if (const auto* start = std::get_if<op::OffloadExperts>(&offload_op)) return offload(*start, counts);
  await(std::get<op::AwaitExperts>(offload_op));
}

HostRows ExpertOffload::stage(BufferId id) {
  const std::size_t offset = std::exchange(staged_, staged_ + buffer(id).bytes(capacity_));
  return {&buffer(id), {staging_ + offset, buffer(id).stride()}};
}

// Whole strides are moved, since they are aligned.
HostRows ExpertOffload::download(BufferId id, const RowCounts& counts) {
  const HostRows staged = stage(id);
  device_.move_rows(device_.device_view(id), staged.view, buffer(id).rows.count(counts),
                    static_cast<int>(staged.view.stride));
  return staged;
}

// The device has read the last layer's results from the same memory by the time that it writes here.
void ExpertOffload::offload(const op::OffloadExperts& op, const RowCounts& counts) {
  if (op.layer == 0) migration_->update_maps();
  staged_ = 0;
  job_.layer = op.layer;
  job_.tokens = buffer(op.inputs.front()).rows.count(counts);
  job_.inputs.clear();
  for (const BufferId input : op.inputs) job_.inputs.push_back(download(input, counts));
  offsets_ = download(op.offsets, counts);
  source_rows_ = download(op.source_rows, counts);
  arrival_ = device_.record();
}

void ExpertOffload::await(const op::AwaitExperts& op) {
  arrival_.wait();
  if (op.layer == 0) migration_->start_reading();
  ExpertMap& map = maps_[op.layer];
  const int experts = offsets_.buffer->width - 1;
  const std::int32_t* const offsets = offsets_.view.row<std::int32_t>(0);
  map.note_load({offsets, offsets + experts + 1});

  job_.offsets.assign(1, 0);
  job_.source_rows.clear();
  for (int expert = 0; expert < experts; ++expert) {
    for (int row = offsets[expert]; row < offsets[expert + 1] && !map.on_device(expert); ++row)
      job_.source_rows.push_back(*source_rows_.view.row<std::int32_t>(row));
    job_.offsets.push_back(static_cast<std::int32_t>(job_.source_rows.size()));
  }
  if (job_.source_rows.empty()) return;
  job_.results = stage(op.results);
  hosts_.run(job_);

  const BufferView from = job_.results.view;
  const BufferView to = device_.device_view(op.results);
  for (int expert = 0; expert < experts; ++expert) {
    device_.move_rows({from.row(job_.offsets[expert]), from.stride}, {to.row(offsets[expert]), to.stride},
                      job_.offsets[expert + 1] - job_.offsets[expert], static_cast<int>(from.stride));
  }
}

}  // namespace moesaic
