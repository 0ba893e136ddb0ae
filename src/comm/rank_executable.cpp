#include "comm/rank_executable.h"

#include <algorithm>
#include <utility>

#include "comm/device_exchange.h"
#include "comm/host_exchange.h"
#include "comm/transfers.h"
#include "core/memory/allocation.h"
#include "program/walk.h"

namespace moesaic::comm {
namespace {

// Some stages, then a collective. Either may be missing.
struct Leg {
  std::optional<GraphId> graph;
  std::optional<Op> collective;
};

// Returns the legs of each list. The buffers keep their places, since the stages keep their order.
std::vector<std::vector<Leg>> cut_at_collectives(Plan& plan) {
  std::vector<std::vector<Leg>> legs;
  for (std::vector<Stage>& stages : std::exchange(plan.graphs, {})) {
    std::vector<Leg>& own = legs.emplace_back(1);
    const std::size_t first_piece = plan.graphs.size();
    for (Stage& stage : stages) {
      Leg& leg = own.back();
      const auto found = std::ranges::find_if(stage.ops, [](Op& op) { return signature(op).collective; });
      if (found != stage.ops.end()) {
        for (const auto& [buffer, access] : operands_of(*found)) {
          if (access == Access::Write) plan.received.insert(buffer);
        }
        leg.collective = std::move(*found);
        stage.ops.erase(found);
      }
      if (!stage.ops.empty() || !stage.chains.empty()) {
        if (!leg.graph) {
          leg.graph = static_cast<GraphId>(plan.graphs.size());
          if (plan.graphs.size() > first_piece) plan.sequels.insert(*leg.graph);
          plan.graphs.emplace_back();
        }
        plan.graphs.back().push_back(std::move(stage));
      }
      if (leg.collective) own.emplace_back();
    }
  }
  return legs;
}

class RankExecutable final : public Executable {
 public:
  RankExecutable(Backend& backend, Plan plan, WeightLayout layout, Communicator& communicator, int rank,
                 std::unique_ptr<DeviceLink> link)
      : communicator_(communicator),
        device_exchange_(
            link ? DeviceExchange::create(communicator, rank, std::move(link), staging_bytes(plan))
                 : nullptr),
        legs_(cut_at_collectives(plan)),
        places_{.buffers = plan.buffers, .offsets = plan.offsets, .bytes = plan.bytes},
        inner_(backend.bind(std::move(plan), layout)),
        mirror_(inner_->in_host_memory() ? MappedBuffer() : MappedBuffer(bytes_before_caches(places_))),
        dispatch_({communicator.layout(), rank}),
        host_exchange_(communicator, rank, *inner_) {}

  BufferView view(BufferId buffer) override { return inner_->view(buffer); }
  void record_into(Profile* profile) override { inner_->record_into(profile); }

  Event launch(GraphId graph, const RowCounts& counts) override {
    counts_ = counts;
    for (const Leg& leg : legs_[static_cast<std::size_t>(graph)]) {
      if (leg.graph) inner_->launch(*leg.graph, counts_);
      if (leg.collective) std::visit([this](const auto& op) { run(op); }, *leg.collective);
    }
    return {};
  }

 private:
  void run(const auto& /*not a collective*/) {}

  void run(const op::AllGather& op) {
    if (rows(op.input) == 0) return;  // on every rank of the team
    carry(AllGatherTransfer(dispatch_.rank(), op, rows(op.input)), op.input, op.output);
  }

  void run(const op::MoeDispatch& op) {
    const Buffer& choices = places_[op.experts];
    const int replicas = communicator_.layout().replicas();
    dispatch_.begin(op.expert_count, choices.width);
    for (int replica = 0; replica < replicas; ++replica)
      dispatch_.add_replica(choices.rows.count(replicas > 1 ? communicator_.counts(replica) : counts_));
    host_exchange_.carry(DispatchTransfer(dispatch_, DispatchTransfer::To::Everyone, row_bytes(op.experts)),
                         {fetch(op.experts)}, dispatch_.choices());
    dispatch_.count();
    counts_[RowDomain::ReceivedTokens] = dispatch_.received_tokens();
    counts_[RowDomain::ReceivedPairs] = dispatch_.received_pairs();
    dispatch_.group_received_tokens(on_host(op.offsets), on_host(op.source_rows));
    store(op.offsets);
    store(op.source_rows);

    const DispatchTransfer tokens(dispatch_, DispatchTransfer::To::TheirExperts, row_bytes(op.input));
    carry(tokens, op.input, op.output);
  }

  void run(const op::MoeCombine& op) {
    const auto element_bytes = static_cast<int>(size_of(float_type_of(places_[op.output].format).value()));
    carry(CombineTransfer(dispatch_, op.width, element_bytes), op.input, op.output);
  }

  void carry(const Transfer& transfer, BufferId from, BufferId to) {
    if (device_exchange_) {
      device_exchange_->carry(transfer, inner_->read_on_device(from, rows(from)),
                              inner_->write_on_device(to, rows(to)));
    } else {
      host_exchange_.carry(transfer, {fetch(from)}, on_host(to));
      store(to);
    }
  }

  int rows(BufferId buffer) const { return places_[buffer].rows.count(counts_); }
  int row_bytes(BufferId buffer) const { return static_cast<int>(places_[buffer].row_bytes()); }

  // What the host needs of a device's buffers passes through a mirror in its memory.
  bool mirrored(BufferId buffer) const { return mirror_.data() != nullptr && places_[buffer].width > 0; }
  BufferView on_host(BufferId buffer) {
    return mirror_.data() != nullptr ? places_.view(mirror_.data(), buffer) : inner_->view(buffer);
  }
  BufferView fetch(BufferId buffer) {
    if (mirrored(buffer)) inner_->copy_out(buffer, rows(buffer), on_host(buffer));
    return on_host(buffer);
  }
  void store(BufferId buffer) {
    if (mirrored(buffer)) inner_->copy_in(buffer, rows(buffer), on_host(buffer));
  }

  Communicator& communicator_;
  // It comes before the weights, so that no node waits for another to load. Null if the host carries all.
  const std::unique_ptr<DeviceExchange> device_exchange_;
  const std::vector<std::vector<Leg>> legs_;
  const Plan places_;  // without its lists
  const std::unique_ptr<Executable> inner_;
  const MappedBuffer mirror_;
  DispatchLayout dispatch_;
  HostExchange host_exchange_;
  RowCounts counts_;
};

}  // namespace

Plan without_collectives(Plan plan) {
  cut_at_collectives(plan);
  return plan;
}

std::size_t staging_bytes(const Plan& plan) {
  const auto bytes = [&](BufferId buffer) { return plan[buffer].bytes(plan.capacity); };
  std::size_t most = 0;
  for_each_op(plan, [&](const Op& op) {
    if (const auto* join = std::get_if<op::AllGather>(&op))
      most = std::max(most, bytes(join->input) + bytes(join->output));
    if (const auto* results = std::get_if<op::MoeCombine>(&op))
      most = std::max(most, bytes(results->input) + bytes(results->output));
    // A token may be in a different send list for each of its experts.
    if (const auto* send = std::get_if<op::MoeDispatch>(&op))
      most = std::max(most, bytes(send->input) * plan[send->experts].width + bytes(send->output));
  });
  return most;
}

std::unique_ptr<Executable> bind_rank(Backend& backend, Plan plan, WeightLayout layout,
                                      Communicator& communicator, int rank,
                                      std::unique_ptr<DeviceLink> link) {
  if (communicator.layout().ranks() == 1) return backend.bind(std::move(plan), layout);
  return std::make_unique<RankExecutable>(backend, std::move(plan), layout, communicator, rank,
                                          std::move(link));
}

}  // namespace moesaic::comm
