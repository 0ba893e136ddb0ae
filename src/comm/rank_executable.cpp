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
  std::optional<ListId> list;
  std::optional<Op> collective;
};

// Returns the legs of each list. The buffers keep their places, since the stages keep their order.
std::vector<std::vector<Leg>> cut_at_collectives(Plan& plan) {
  std::vector<std::vector<Leg>> legs;
  for (std::vector<Stage>& stages : std::exchange(plan.lists, {})) {
    std::vector<Leg>& own = legs.emplace_back(1);
    const std::size_t first_piece = plan.lists.size();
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
        if (!leg.list) {
          leg.list = static_cast<ListId>(plan.lists.size());
          if (plan.lists.size() > first_piece) plan.sequels.insert(*leg.list);
          plan.lists.emplace_back();
        }
        plan.lists.back().push_back(std::move(stage));
      }
      if (leg.collective) own.emplace_back();
    }
  }
  return legs;
}

class RankExecutable final : public Executable {
 public:
  RankExecutable(Backend& backend, Plan plan, WeightLayout layout, Hub& hub, int rank,
                 std::unique_ptr<DeviceLink> link)
      : hub_(hub),
        device_courier_(link ? DeviceCourier::hire(hub, rank, std::move(link), staging_bytes(plan))
                             : nullptr),
        legs_(cut_at_collectives(plan)),
        places_{.buffers = plan.buffers, .offsets = plan.offsets, .bytes = plan.bytes},
        inner_(backend.bind(std::move(plan), layout)),
        mirror_(inner_->in_host_memory() ? PageBuffer() : PageBuffer(bytes_before_caches(places_))),
        census_({hub.layout(), rank}),
        courier_(hub, rank, *inner_) {}

  BufferView view(BufferId buffer) override { return inner_->view(buffer); }
  void record_into(Profile* profile) override { inner_->record_into(profile); }

  void replay(ListId list, const RowCounts& counts) override {
    counts_ = counts;
    for (const Leg& leg : legs_[static_cast<std::size_t>(list)]) {
      if (leg.list) inner_->replay(*leg.list, counts_);
      if (leg.collective) std::visit([this](const auto& op) { run(op); }, *leg.collective);
    }
  }

 private:
  void run(const auto& /*not a collective*/) {}

  void run(const op::JoinColumns& op) {
    if (rows(op.input) == 0) return;  // on every rank of the team
    carry(ColumnJoin(census_.rank(), op, rows(op.input)), op.input, op.output);
  }

  void run(const op::SendToExperts& op) {
    const Buffer& choices = places_[op.experts];
    const int replicas = hub_.layout().replicas();
    census_.begin(op.expert_count, choices.width);
    for (int replica = 0; replica < replicas; ++replica)
      census_.add_replica(choices.rows.count(replicas > 1 ? hub_.counts(replica) : counts_));
    courier_.carry(TokenTransfer(census_, TokenTransfer::To::Everyone, row_bytes(op.experts)),
                   {fetch(op.experts)}, census_.choices());
    census_.count();
    counts_[RowDomain::Guests] = census_.guests();
    counts_[RowDomain::GuestPairs] = census_.guest_pairs();
    census_.group_guests(on_host(op.offsets), on_host(op.source_rows));
    store(op.offsets);
    store(op.source_rows);

    const TokenTransfer tokens(census_, TokenTransfer::To::TheirExperts, row_bytes(op.input));
    if (op.unrounded && hub_.layout().nodes() > 1 && !device_courier_) {
      const Coding coding{op.unrounded->format, places_[op.input].width};
      courier_.carry(tokens, {fetch(op.input), fetch(op.unrounded->rows)}, on_host(op.output), &coding);
      store(op.output);
    } else {
      carry(tokens, op.input, op.output);
    }
  }

  void run(const op::ReturnToTokens& op) {
    const auto element_bytes = static_cast<int>(size_of(float_type_of(places_[op.output].format).value()));
    carry(ResultReturn(census_, op.width, element_bytes), op.input, op.output);
  }

  void carry(const Transfer& transfer, BufferId from, BufferId to) {
    if (device_courier_) {
      device_courier_->carry(transfer, inner_->read_on_device(from, rows(from)),
                             inner_->write_on_device(to, rows(to)));
    } else {
      courier_.carry(transfer, {fetch(from)}, on_host(to));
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

  Hub& hub_;
  // It comes before the weights, so that no node waits for another to load. Null if the host carries all.
  const std::unique_ptr<DeviceCourier> device_courier_;
  const std::vector<std::vector<Leg>> legs_;
  const Plan places_;  // without its lists
  const std::unique_ptr<Executable> inner_;
  const PageBuffer mirror_;
  Census census_;
  Courier courier_;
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
    if (const auto* join = std::get_if<op::JoinColumns>(&op))
      most = std::max(most, bytes(join->input) + bytes(join->output));
    if (const auto* results = std::get_if<op::ReturnToTokens>(&op))
      most = std::max(most, bytes(results->input) + bytes(results->output));
    // A token may be in a different parcel for each of its experts.
    if (const auto* send = std::get_if<op::SendToExperts>(&op))
      most = std::max(most, bytes(send->input) * plan[send->experts].width + bytes(send->output));
  });
  return most;
}

std::unique_ptr<Executable> bind_rank(Backend& backend, Plan plan, WeightLayout layout, Hub& hub, int rank,
                                      std::unique_ptr<DeviceLink> link) {
  if (hub.layout().ranks() == 1) return backend.bind(std::move(plan), layout);
  return std::make_unique<RankExecutable>(backend, std::move(plan), layout, hub, rank, std::move(link));
}

}  // namespace moesaic::comm
