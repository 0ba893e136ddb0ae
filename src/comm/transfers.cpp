#include "comm/transfers.h"

#include <algorithm>

namespace moesaic::comm {
namespace {

Communicator::Group dispatch_group(const ParallelLayout& layout) {
  return layout.replicas() == 1 ? Communicator::Group::Self : Communicator::Group::All;
}

// Returns whether the target takes the tokens of the source's replica from this source.
bool dispatches_to(const ParallelLayout& layout, int source, int target) {
  const int replica = layout.replica_of(source);
  return source == (replica == layout.replica_of(target) ? target : layout.ranks_of_replica(replica).first);
}

// Sets the bytes of the experts' results that the source has and the target wants, and returns whether there
// are any.
bool choose_columns(const ParallelLayout& layout, int source, int target, int width, int element_bytes,
                    SendList& send_list) {
  const IndexRange held = layout.expert_outputs_of(source, width);
  const IndexRange wanted = layout.outputs_of(target, width);
  const int first = std::max(held.first, wanted.first);
  const int count = std::min(held.end(), wanted.end()) - first;
  if (count <= 0) return false;
  send_list.from_bytes = IndexRange{first - held.first, count}.times(element_bytes);
  send_list.to_byte = (first - wanted.first) * element_bytes;
  return true;
}

}  // namespace

Communicator::Group AllGatherTransfer::group() const {
  return op_.group == op::AllGather::Group::Replica ? Communicator::Group::Replica : Communicator::Group::All;
}

void AllGatherTransfer::describe(int source, int /*target*/, SendList& send_list) const {
  const int index = source - (group() == Communicator::Group::Replica ? rank_.tp_group().first : 0);
  const IndexRange bytes =
      IndexRange{op_.starts[index], op_.starts[index + 1] - op_.starts[index]}.times(element_bytes_);
  send_list.from_bytes = {0, bytes.count};
  send_list.to_byte = bytes.first;
  send_list.add({0, 0, rows_});
}

Communicator::Group DispatchTransfer::group() const { return dispatch_group(dispatch_.rank().layout); }

void DispatchTransfer::describe(int source, int target, SendList& send_list) const {
  const ParallelLayout& layout = dispatch_.rank().layout;
  if (!dispatches_to(layout, source, target)) return;
  const IndexRange tokens = dispatch_.tokens_of(layout.replica_of(source));
  send_list.from_bytes = {0, row_bytes_};
  send_list.to_byte = 0;
  if (to_ == To::AllRanks) return send_list.add({0, tokens.first, tokens.count});

  const IndexRange experts = layout.experts_of(target, dispatch_.experts());
  for (int token = tokens.first; token < tokens.end(); ++token) {
    if (dispatch_.chose_any(token, experts))
      send_list.add({token - tokens.first, dispatch_.received_before(token), 1});
  }
}

void CombineTransfer::describe(int source, int target, SendList& send_list) const {
  const ParallelLayout& layout = dispatch_.rank().layout;
  if (!choose_columns(layout, source, target, width_, element_bytes_, send_list)) return;
  const IndexRange experts = layout.experts_of(source, dispatch_.experts());
  for (int expert = experts.first; expert < experts.end(); ++expert) {
    const IndexRange pairs = dispatch_.pairs_of(expert, layout.replica_of(target));
    send_list.add({pairs.first - dispatch_.pairs_of(experts.first, 0).first,
                   dispatch_.first_local_pair(expert), pairs.count});
  }
}

Communicator::Group PaddedDispatchTransfer::group() const { return dispatch_group(layout_); }

void PaddedDispatchTransfer::describe(int source, int target, SendList& send_list) const {
  if (!dispatches_to(layout_, source, target)) return;
  send_list.from_bytes = {0, row_bytes_};
  send_list.to_byte = 0;
  send_list.add({0, layout_.replica_of(source) * rows_, rows_});
}

void PaddedCombineTransfer::describe(int source, int target, SendList& send_list) const {
  if (layout_.experts_of(source, experts_).count > 0 &&
      choose_columns(layout_, source, target, width_, element_bytes_, send_list))
    send_list.add(
        {layout_.replica_of(target) * rows_, layout_.expert_parallel() ? source * rows_ : 0, rows_});
}

}  // namespace moesaic::comm
