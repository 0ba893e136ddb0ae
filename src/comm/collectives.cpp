#include "comm/collectives.h"

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

#include "comm/device_exchange.h"
#include "comm/host_exchange.h"
#include "comm/transfers.h"
#include "core/memory/allocation.h"
#include "program/device_access.h"

namespace moesaic::comm {
namespace {

// Returns the largest `bytes_of(op)` over the program's ops.
template <typename BytesOf>
std::size_t max_over_ops(const Program& program, BytesOf bytes_of) {
  std::size_t max_bytes = 0;
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) max_bytes = std::max(max_bytes, bytes_of(op));
  }
  return max_bytes;
}

// Returns the bytes of host memory that suffice for the operands of any one collective.
std::size_t host_copy_bytes(const Program& program, const RowCounts& capacity) {
  return max_over_ops(program, [&](const Op& op) -> std::size_t {
    if (!is_collective(op)) return 0;
    std::size_t bytes = 0;
    for (const auto& [buffer, access] : operands_of(op)) bytes += program[buffer].bytes(capacity);
    return bytes;
  });
}

class RankCollectives final : public Collectives {
 public:
  RankCollectives(Communicator& communicator, int rank, const CompiledProgram& compiled,
                  const RowCounts& capacity, ThreadPool* threads, std::unique_ptr<DeviceLink> link)
      : communicator_(communicator),
        buffers_(compiled.program.buffers),
        device_exchange_(link ? DeviceExchange::create(communicator, rank, std::move(link),
                                                       staging_bytes(compiled.program, capacity))
                              : nullptr),
        host_exchange_(communicator, rank, threads),
        host_copies_(compiled.device_memory ? MappedBuffer(host_copy_bytes(compiled.program, capacity))
                                            : MappedBuffer()),
        dispatch_({communicator.layout(), rank}) {}

  void run(const Op& collective, Executable& executable, RowCounts& counts) override {
    executable_ = &executable;
    device_ = executable.device();
    counts_ = &counts;
    host_copies_used_ = 0;
    std::visit([this](const auto& op) { this->run(op); }, collective);
  }

 private:
  void run(const auto& /*not a collective*/) {}

  void run(const op::AllGather& op) {
    if (rows(op.input) == 0) return;  // as on every rank of the group
    exchange(AllGatherTransfer(dispatch_.rank(), op, rows(op.input), element_bytes(op.output)), op.input,
             op.output);
  }

  // The choices of all tokens go to every rank first, so that each can work out who sends what to whom.
  void run(const op::MoeDispatch& op) {
    const Buffer& choices = buffer(op.experts);
    const int replicas = communicator_.layout().replicas();
    dispatch_.begin(op.expert_count, choices.width);
    for (int replica = 0; replica < replicas; ++replica)
      dispatch_.add_replica(choices.rows.count(replicas > 1 ? communicator_.counts(replica) : *counts_));
    host_exchange_.run(DispatchTransfer(dispatch_, DispatchTransfer::To::AllRanks, row_bytes(op.experts)),
                       read_on_host(op.experts), dispatch_.choices());
    dispatch_.count();
    (*counts_)[RowDomain::ReceivedTokens] = dispatch_.received_tokens();
    (*counts_)[RowDomain::ReceivedPairs] = dispatch_.received_pairs();

    const BufferView offsets = host_view(op.offsets);
    const BufferView source_rows = host_view(op.source_rows);
    dispatch_.group_received_tokens(offsets, source_rows);
    write_back(op.offsets, offsets);
    write_back(op.source_rows, source_rows);
    exchange(DispatchTransfer(dispatch_, DispatchTransfer::To::TheirExperts, row_bytes(op.input)), op.input,
             op.output);
  }

  void run(const op::MoeCombine& op) {
    exchange(CombineTransfer(dispatch_, op.width, element_bytes(op.output)), op.input, op.output);
  }

  void exchange(const Transfer& transfer, BufferId from, BufferId to) {
    if (device_ != nullptr && device_exchange_) {
      device_->synchronize();
      device_exchange_->run(transfer, device_->device_view(from), device_->device_view(to));
      return;
    }
    const BufferView source = read_on_host(from);
    const BufferView target = host_view(to);
    host_exchange_.run(transfer, source, target);
    write_back(to, target);
  }

  const Buffer& buffer(BufferId id) const { return buffers_[static_cast<std::size_t>(id)]; }
  int rows(BufferId id) const { return buffer(id).rows.count(*counts_); }
  int row_bytes(BufferId id) const { return static_cast<int>(buffer(id).row_bytes()); }
  int element_bytes(BufferId id) const {
    return static_cast<int>(size_of(float_type_of(buffer(id).format).value()));
  }

  // For a device's buffer, this reserves room for a copy on the host. The room is free once this collective
  // has called read_on_host(), which waits for the uploads of the one before.
  BufferView host_view(BufferId id) {
    if (device_ == nullptr) return executable_->view(id);
    const BufferView copy{host_copies_.data() + host_copies_used_, buffer(id).stride()};
    host_copies_used_ += buffer(id).bytes(*counts_);
    return copy;
  }

  BufferView read_on_host(BufferId id) {
    const BufferView view = host_view(id);
    if (device_ == nullptr) return view;
    device_->download(id, rows(id), view);
    device_->synchronize();
    return view;
  }

  void write_back(BufferId id, BufferView view) {
    if (device_ != nullptr) device_->upload(id, rows(id), view);
  }

  Communicator& communicator_;
  const std::vector<Buffer> buffers_;
  const std::unique_ptr<DeviceExchange> device_exchange_;  // null if everything goes through the host
  HostExchange host_exchange_;
  const MappedBuffer host_copies_;
  DispatchLayout dispatch_;  // set by the last MoeDispatch

  // The members below belong to the collective that is running.
  Executable* executable_ = nullptr;
  DeviceAccess* device_ = nullptr;
  RowCounts* counts_ = nullptr;
  std::size_t host_copies_used_ = 0;
};

}  // namespace

std::size_t staging_bytes(const Program& program, const RowCounts& capacity) {
  const auto bytes = [&](BufferId buffer) { return program[buffer].bytes(capacity); };
  return max_over_ops(program, [&](const Op& op) -> std::size_t {
    if (const auto* gather = std::get_if<op::AllGather>(&op))
      return bytes(gather->input) + bytes(gather->output);
    if (const auto* combine = std::get_if<op::MoeCombine>(&op))
      return bytes(combine->input) + bytes(combine->output);
    // A token may be in a different send list for each of its experts.
    if (const auto* dispatch = std::get_if<op::MoeDispatch>(&op))
      return bytes(dispatch->input) * program[dispatch->experts].width + bytes(dispatch->output);
    return 0;
  });
}

std::unique_ptr<Collectives> make_collectives(Communicator& communicator, int rank,
                                              const CompiledProgram& compiled, const RowCounts& capacity,
                                              ThreadPool* threads, std::unique_ptr<DeviceLink> link) {
  return std::make_unique<RankCollectives>(communicator, rank, compiled, capacity, threads, std::move(link));
}

}  // namespace moesaic::comm
