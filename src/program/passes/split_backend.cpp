#include "program/passes/split_backend.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "program/walk.h"

namespace moesaic {
namespace {

enum Side : std::size_t { kMain, kExperts };

Side side_of(const Plan& plan, const Op& op) { return is_of_experts(plan, op) ? kExperts : kMain; }

Stage part_of(const Plan& plan, Stage stage, Side side) {
  const auto foreign = [&](const Op& op) { return side_of(plan, op) != side; };
  std::erase_if(stage.ops, foreign);
  for (RowChain& chain : stage.chains) std::erase_if(chain.ops, foreign);
  std::erase_if(stage.chains, [](const RowChain& chain) { return chain.ops.empty(); });
  return stage;
}

// Stages that one side runs without a break.
struct Turn {
  Side side;
  GraphId graph;                   // in that side's plan
  std::vector<BufferId> borrowed;  // buffers from outside the list, which the main side keeps
  std::vector<BufferId> handover;  // what it computes for the other side
};

// Both sides keep every buffer at its place in the whole plan, and the stages keep their order. So a buffer
// that is handed over finds its place free on the other side too.
struct Division {
  explicit Division(const Plan& whole) {
    for (Plan& plan : plans) plan = {whole.buffers, whole.capacity, {}, whole.offsets, whole.bytes};
    plans[kMain].received = whole.received;
    for (const std::vector<Stage>& stages : whole.graphs) {
      if (!whole.sequels.contains(static_cast<GraphId>(turns.size()))) under_way_ = {};
      turns.emplace_back();
      // In a chain, the main side's ops may follow the experts' sum, but never the other way round.
      for (const Stage& stage : stages) {
        for (const Side side : {kExperts, kMain}) add(side, part_of(whole, stage, side));
      }
      // A rank's list is cut at its collectives, so a scratch buffer may be read in a later one.
      std::erase_if(writers_,
                    [&](const auto& entry) { return whole[entry.first].role != BufferRole::Scratch; });
    }
    plans[kExperts].bytes = bytes_before_caches(whole);
  }

  std::array<Plan, 2> plans;
  std::vector<std::vector<Turn>> turns;  // of each list
  std::set<BufferId> experts_results;

 private:
  void add(Side side, Stage stage) {
    if (stage.ops.empty() && stage.chains.empty()) return;
    std::vector<Turn>& graph = turns.back();
    std::vector<std::vector<Stage>>& own = plans[side].graphs;
    if (graph.empty() || graph.back().side != side) {
      graph.push_back({side, static_cast<GraphId>(own.size())});
      own.emplace_back();
      if (std::exchange(under_way_[side], true)) plans[side].sequels.insert(graph.back().graph);
    }
    for_each_op(stage, [&](const Op& op) {
      for (const auto& [buffer, access] : operands_of(op)) note(side, buffer, access);
    });
    own.back().push_back(std::move(stage));
  }

  void note(Side side, BufferId buffer, Access access) {
    if (access == Access::Write) {
      writers_[buffer] = {turns.size() - 1, turns.back().size() - 1};
      if (side == kExperts) experts_results.insert(buffer);
    } else if (const auto writer = writers_.find(buffer); writer == writers_.end()) {
      if (side == kExperts) turns.back().back().borrowed.push_back(buffer);
    } else if (Turn& turn = turns[writer->second.first][writer->second.second];
               turn.side != side && std::ranges::count(turn.handover, buffer) == 0) {
      turn.handover.push_back(buffer);
    }
  }

  std::map<BufferId, std::pair<std::size_t, std::size_t>> writers_;  // the list and the turn of each
  std::array<bool, 2> under_way_{};  // whether each side has had a turn since the host last wrote inputs
};

class SplitExecutable final : public Executable {
 public:
  SplitExecutable(const Plan& plan, WeightLayout layout, Backend& main, Backend& experts)
      : buffers_(plan.buffers) {
    Division division(plan);
    turns_ = std::move(division.turns);
    experts_results_ = std::move(division.experts_results);
    sides_[kMain] = main.bind(std::move(division.plans[kMain]), layout);
    sides_[kExperts] = experts.bind(std::move(division.plans[kExperts]), layout);
  }

  BufferView view(BufferId buffer) override { return owner(buffer).view(buffer); }
  void copy_out(BufferId buffer, int rows, BufferView to) override {
    owner(buffer).copy_out(buffer, rows, to);
  }
  void copy_in(BufferId buffer, int rows, BufferView from) override {
    owner(buffer).copy_in(buffer, rows, from);
  }
  BufferView read_on_device(BufferId buffer, int rows) override {
    if (experts_results_.contains(buffer)) sides_[kMain]->copy_in(buffer, rows, view(buffer));
    return sides_[kMain]->read_on_device(buffer, rows);
  }
  BufferView write_on_device(BufferId buffer, int rows) override {
    return sides_[kMain]->write_on_device(buffer, rows);
  }

  Event launch(GraphId graph, const RowCounts& counts) override {
    const auto move = [&](Side from, BufferId buffer) {
      const int rows = buffers_[static_cast<std::size_t>(buffer)].rows.count(counts);
      const BufferView host = sides_[kExperts]->view(buffer);
      from == kMain ? sides_[kMain]->copy_out(buffer, rows, host)
                    : sides_[kMain]->copy_in(buffer, rows, host);
    };
    for (const Turn& turn : turns_[static_cast<std::size_t>(graph)]) {
      for (const BufferId buffer : turn.borrowed) move(kMain, buffer);
      sides_[turn.side]->launch(turn.graph, counts);
      for (const BufferId buffer : turn.handover) move(turn.side, buffer);
    }
    return {};
  }

 private:
  Executable& owner(BufferId buffer) { return *sides_[experts_results_.contains(buffer) ? kExperts : kMain]; }

  std::vector<Buffer> buffers_;
  std::vector<std::vector<Turn>> turns_;
  std::set<BufferId> experts_results_;
  std::array<std::unique_ptr<Executable>, 2> sides_;
};

class SplitBackend final : public Backend {
 public:
  SplitBackend(std::unique_ptr<Backend> main, std::unique_ptr<Backend> experts)
      : main_(std::move(main)), experts_(std::move(experts)) {}

  std::string name() const override { return main_->name() + " and, for the experts, " + experts_->name(); }
  bool runs_fused_ops() const override { return main_->runs_fused_ops() && experts_->runs_fused_ops(); }
  std::optional<DeviceMemory> device_memory(const Plan& plan) const override {
    return main_->device_memory(Division(plan).plans[kMain]);
  }
  std::unique_ptr<Executable> bind(Plan plan, WeightLayout layout) override {
    return std::make_unique<SplitExecutable>(plan, layout, *main_, *experts_);
  }

 private:
  std::unique_ptr<Backend> main_, experts_;
};

}  // namespace

std::unique_ptr<Backend> make_split_backend(std::unique_ptr<Backend> main, std::unique_ptr<Backend> experts) {
  return std::make_unique<SplitBackend>(std::move(main), std::move(experts));
}

}  // namespace moesaic
