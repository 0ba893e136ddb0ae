#include "comm/collectives.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <variant>
#include <vector>

#include "comm/host_exchange.h"
#include "comm/transfers.h"
#include "core/memory/allocation.h"
#include "program/device_access.h"

namespace moesaic::comm {
namespace {

// A padded combine sends a row for every pair from every rank. Beyond this many tokens of all replicas, that
// takes longer than it does to ask the host which rows are needed.
constexpr int kMaxPaddedTokens = 256;
// This is room for a word for each expert, and for alignment.
constexpr std::size_t kMaxPaddedTableBytes = std::size_t{32} << 10;
constexpr std::array kStepDomains{RowDomain::Tokens, RowDomain::Sequences, RowDomain::Outputs,
                                  RowDomain::LmHeadRows};

// Returns the largest bound on one replica's rows, which is a power of two or 0.
int max_padded_rows(const ParallelLayout& layout, const RowCounts& capacity) {
  if (layout.ranks() > DeviceLink::kMaxPaddedRanks) return 0;
  return static_cast<int>(std::min(std::bit_floor<unsigned>(kMaxPaddedTokens / layout.replicas()),
                                   std::bit_ceil<unsigned>(capacity[RowDomain::Tokens])));
}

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
        capacity_(capacity),
        link_(link ? connect_link(communicator, rank, std::move(link),
                                  link_memory(compiled.program, capacity, communicator.layout()))
                   : nullptr),
        host_exchange_(communicator, rank, threads),
        host_copies_(compiled.device_memory ? MappedBuffer(host_copy_bytes(compiled.program, capacity))
                                            : MappedBuffer()),
        dispatch_({communicator.layout(), rank}) {}

  void attach(Executable& executable) override {
    executable_ = &executable;
    device_ = executable.device();
    if (link_) link_->attach(*device_);
  }

  void run(const Op& collective, RowCounts& counts) override {
    counts_ = &counts;
    host_copies_used_ = 0;
    std::visit([this](const auto& op) { this->run(op); }, collective);
  }

  bool waits_in(const Op& collective) const override {
    return !link_ || std::holds_alternative<op::MoeDispatch>(collective);
  }

  std::vector<RowCounts> padded_bounds() const override {
    const ParallelLayout& layout = communicator_.layout();
    std::vector<RowCounts> bounds;
    if (!link_) return bounds;
    for (int rows = 1; rows <= max_padded_rows(layout, capacity_); rows *= 2) {
      RowCounts& bound = bounds.emplace_back(capacity_);
      for (const RowDomain domain : kStepDomains) bound[domain] = std::clamp(capacity_[domain], 1, rows);
      bound[RowDomain::ReceivedTokens] = layout.replicas() * bound[RowDomain::Tokens];
      bound[RowDomain::ReceivedPairs] = std::max(1, capacity_[RowDomain::ReceivedPairs] /
                                                        std::max(1, capacity_[RowDomain::ReceivedTokens]) *
                                                        bound[RowDomain::ReceivedTokens]);
    }
    return bounds;
  }

  std::size_t padded_bound_of(const RowCounts& counts, bool dispatches) const override {
    const int replicas = communicator_.layout().replicas();
    int rows = 1;
    for (const RowDomain domain : kStepDomains) {
      rows = std::max(rows, counts[domain]);
      for (int replica = 0; dispatches && replicas > 1 && replica < replicas; ++replica)
        rows = std::max(rows, communicator_.counts(replica)[domain]);
    }
    return std::bit_width(static_cast<unsigned>(rows - 1));
  }

  void enqueue_padded(const Op& collective, const RowCounts& bound) override {
    if (const auto* dispatch = std::get_if<op::MoeDispatch>(&collective))
      return link_->enqueue_padded(*dispatch, bound);
    if (const auto* combine = std::get_if<op::MoeCombine>(&collective))
      return link_->enqueue_padded(*combine);
    RowCounts counts = bound;
    run(collective, counts);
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
    if (link_) return link_->enqueue(transfer, device_->device_view(from), device_->device_view(to));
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
  const RowCounts capacity_;
  const std::unique_ptr<DeviceLink> link_;  // null if everything goes through the host
  HostExchange host_exchange_;
  const MappedBuffer host_copies_;
  DispatchLayout dispatch_;  // set by the last MoeDispatch

  Executable* executable_ = nullptr;
  DeviceAccess* device_ = nullptr;

  // The members below belong to the collective that is running.
  RowCounts* counts_ = nullptr;
  std::size_t host_copies_used_ = 0;
};

}  // namespace

LinkMemory link_memory(const Program& program, const RowCounts& capacity, const ParallelLayout& layout) {
  const auto bytes = [&](BufferId buffer) { return program[buffer].bytes(capacity); };
  const std::size_t exact_bytes = max_over_ops(program, [&](const Op& op) -> std::size_t {
    if (const auto* gather = std::get_if<op::AllGather>(&op))
      return bytes(gather->input) + bytes(gather->output);
    if (const auto* combine = std::get_if<op::MoeCombine>(&op))
      return bytes(combine->input) + bytes(combine->output);
    // A token may be in a different send list for each of its experts.
    if (const auto* dispatch = std::get_if<op::MoeDispatch>(&op))
      return bytes(dispatch->input) * program[dispatch->experts].width + bytes(dispatch->output);
    return 0;
  });
  // Each slot has a row that is sent, a few words, and in the end a row from each rank.
  const std::size_t padded_bytes = max_over_ops(program, [&](const Op& op) -> std::size_t {
    const auto* combine = std::get_if<op::MoeCombine>(&op);
    if (combine == nullptr) return 0;
    const std::size_t slots = max_padded_rows(layout, capacity) * program[combine->output].rows.copies;
    return slots * (layout.replicas() * (program[combine->input].stride() + 4 * sizeof(std::int32_t)) +
                    layout.ranks() * program[combine->output].stride()) +
           kMaxPaddedTableBytes;
  });
  return {std::max(exact_bytes, padded_bytes), padded_bytes};
}

std::unique_ptr<Collectives> make_collectives(Communicator& communicator, int rank,
                                              const CompiledProgram& compiled, const RowCounts& capacity,
                                              ThreadPool* threads, std::unique_ptr<DeviceLink> link) {
  return std::make_unique<RankCollectives>(communicator, rank, compiled, capacity, threads, std::move(link));
}

}  // namespace moesaic::comm
