#include <algorithm>
#include <map>

#include "program/plan.h"

namespace moesaic {
namespace {

// Memory that one buffer holds from one stage to another, or several that overwrite each other in place.
struct LiveRange {
  std::vector<BufferId> buffers;
  std::size_t bytes = 0;
  std::size_t first_stage = 0;
  std::size_t last_stage = 0;
  std::size_t offset = 0;
};

// Calls `visit(signature, stage, chain)` for each op in order; `chain` is null for an op outside one.
template <typename Visit>
void walk(std::vector<Stage>& stages, Visit visit) {
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (RowChain& chain : stages[stage].chains) {
      for (Op& op : chain.ops) visit(signature(op), stage, &chain);
    }
    for (Op& op : stages[stage].ops) visit(signature(op), stage, nullptr);
  }
}

std::vector<LiveRange> find_tenancies(const Plan& plan, std::vector<Stage>& stages) {
  struct LastUse {
    const BufferId* operand = nullptr;
    std::size_t stage = 0;
    const RowChain* chain = nullptr;
    bool contested = false;  // in that stage, another thread may be reading the row that is being computed
  };
  std::map<BufferId, LastUse> last_uses;
  walk(stages, [&](const Signature& uses, std::size_t stage, const RowChain* chain) {
    for (const Operand& operand : uses.operands) {
      LastUse& last = last_uses[*operand.buffer];
      const bool beside_others =
          last.operand != nullptr && last.stage == stage && (last.contested || last.chain != chain);
      last = {operand.buffer, stage, chain, beside_others || operand.access == Access::AnyRow};
    }
  });

  std::vector<LiveRange> tenancies;
  std::map<BufferId, std::size_t> tenancy_of;
  walk(stages, [&](const Signature& uses, std::size_t stage, const RowChain* /*chain*/) {
    const BufferId* first = uses.operands.front().buffer;
    const LastUse& last = last_uses[*first];
    const bool overwrites =
        uses.in_place && tenancy_of.contains(*first) && last.operand == first && !last.contested;
    for (const Operand& operand : uses.operands) {
      const BufferId id = *operand.buffer;
      if (operand.access != Access::Write || plan[id].role != BufferRole::Scratch) continue;
      if (!overwrites) tenancies.push_back({.bytes = plan[id].bytes(plan.capacity), .first_stage = stage});
      const std::size_t index = tenancy_of[id] = overwrites ? tenancy_of[*first] : tenancies.size() - 1;
      tenancies[index].buffers.push_back(id);
      tenancies[index].last_stage = last_uses[id].stage;
    }
  });
  return tenancies;
}

// Largest first, each at the lowest offset that is free while it lives. Returns the bytes used.
std::size_t pack(std::vector<LiveRange>& tenancies) {
  std::ranges::stable_sort(tenancies, std::greater{}, &LiveRange::bytes);
  std::size_t end = 0;
  for (auto next = tenancies.begin(); next != tenancies.end(); ++next) {
    std::multimap<std::size_t, std::size_t> taken;  // offset to size
    for (auto placed = tenancies.begin(); placed != next; ++placed) {
      if (placed->first_stage <= next->last_stage && next->first_stage <= placed->last_stage) {
        taken.emplace(placed->offset, placed->bytes);
      }
    }
    for (const auto& [offset, bytes] : taken) {
      if (next->offset + next->bytes <= offset) break;
      next->offset = std::max(next->offset, offset + bytes);
    }
    end = std::max(end, next->offset + next->bytes);
  }
  return end;
}

}  // namespace

void place_buffers(Plan& plan) {
  plan.offsets.assign(plan.buffers.size(), 0);
  plan.bytes = 0;
  // Lists never run at the same time, so their scratch buffers all start from the beginning.
  for (std::vector<Stage>& stages : plan.graphs) {
    std::vector<LiveRange> tenancies = find_tenancies(plan, stages);
    plan.bytes = std::max(plan.bytes, pack(tenancies));
    for (const LiveRange& tenancy : tenancies) {
      for (const BufferId id : tenancy.buffers) plan.offsets[static_cast<std::size_t>(id)] = tenancy.offset;
    }
  }
  for (const BufferRole role : {BufferRole::Shared, BufferRole::Cache}) {
    for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
      if (plan.buffers[index].role != role) continue;
      plan.offsets[index] = plan.bytes;
      plan.bytes += plan.buffers[index].bytes(plan.capacity);
    }
  }
}

}  // namespace moesaic
