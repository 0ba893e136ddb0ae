#include "backend/cuda/nccl/padded_dispatcher.h"

#include <utility>

#include "comm/device_link.h"
#include "comm/transfers.h"
#include "core/error.h"

namespace moesaic::cuda {

static_assert(comm::DeviceLink::kMaxPaddedRanks <= kMaxOwners);

PaddedDispatcher::PaddedDispatcher(NcclExchange& exchange, const CudaExecutable& executable,
                                   std::size_t scratch_bytes)
    : exchange_(exchange),
      executable_(executable),
      scratch_bytes_(scratch_bytes),
      scratch_(allocate_on_device(scratch_bytes)) {}

std::byte* PaddedDispatcher::take(std::size_t bytes) {
  std::byte* const block = scratch_.get() + std::exchange(taken_, taken_ + round_up(bytes, kCacheLine));
  if (taken_ > scratch_bytes_) fail("a dispatch outgrew its {} bytes of scratch memory", scratch_bytes_);
  return block;
}

void PaddedDispatcher::dispatch(const op::MoeDispatch& op, const RowCounts& bound) {
  const Rank& rank = exchange_.rank();
  const DeviceBuffers& buffers = executable_.buffers();
  const Buffer& choices = executable_.plan()[op.experts];
  const int tokens = choices.rows.count(bound);
  const int slots = tokens * choices.width;
  const int replicas = rank.layout.replicas();
  taken_ = 0;
  dispatch_ = {.tokens = tokens,
               .top_k = choices.width,
               .replicas = replicas,
               .experts = op.expert_count,
               .held = rank.layout.experts_of(rank.number, op.expert_count),
               .rows = buffers.live(choices.rows),
               .choices = buffers.on_device(op.experts),
               .own_choices = take_words(slots),
               .all_choices = replicas > 1 ? take_words(replicas * slots) : nullptr,
               .offsets = buffers.on_device(op.offsets),
               .source_rows = buffers.on_device(op.source_rows),
               .received_tokens = buffers.device_counts() + static_cast<int>(RowDomain::ReceivedTokens),
               .received_pairs = buffers.device_counts() + static_cast<int>(RowDomain::ReceivedPairs),
               .slots = take_words(replicas * slots),
               .own_offsets = take_words(op.expert_count + 1),
               .own_rows = take_words(slots)};

  const cudaStream_t stream = executable_.stream();
  check(launch_pad_choices(dispatch_, stream), "dispatching tokens");
  if (replicas == 1) {
    dispatch_.all_choices = dispatch_.own_choices;
  } else {
    const std::size_t bytes = slots * sizeof(std::int32_t);
    exchange_.enqueue(comm::PaddedDispatchTransfer(rank.layout, 1, static_cast<int>(bytes)),
                      {reinterpret_cast<std::byte*>(dispatch_.own_choices), bytes},
                      {reinterpret_cast<std::byte*>(dispatch_.all_choices), bytes}, stream);
  }
  // Rows that are sent with their padding need no packing.
  const BufferView input = executable_.device_view(op.input);
  exchange_.enqueue(comm::PaddedDispatchTransfer(rank.layout, tokens, static_cast<int>(input.stride)), input,
                    executable_.device_view(op.output), stream);
  check(launch_sort_slots(dispatch_, stream), "dispatching tokens");
}

void PaddedDispatcher::combine(const op::MoeCombine& op) {
  const ParallelLayout& layout = exchange_.rank().layout;
  const cudaStream_t stream = executable_.stream();
  const int slots = dispatch_.replica_slots();
  const BufferView results = executable_.device_view(op.input);
  const BufferView output = executable_.device_view(op.output);

  const BufferView spread{take(results.stride * dispatch_.replicas * slots), results.stride};
  check(launch_spread_results({dispatch_, results, spread}, stream), "returning the experts' results");

  PaddedCombine collect{dispatch_, {}, output, layout.expert_parallel() ? layout.ranks() : 1};
  for (int owner = 0; owner < collect.owners; ++owner)
    collect.first_experts[owner] =
        static_cast<std::int16_t>(layout.experts_of(owner, dispatch_.experts).first);
  collect.from = {take(output.stride * collect.owners * slots), output.stride};
  const auto element_bytes =
      static_cast<int>(size_of(float_type_of(executable_.plan()[op.output].format).value()));
  exchange_.enqueue(comm::PaddedCombineTransfer(layout, dispatch_.experts, slots, op.width, element_bytes),
                    spread, collect.from, stream);
  check(launch_collect_results(collect, stream), "returning the experts' results");
}

}  // namespace moesaic::cuda
