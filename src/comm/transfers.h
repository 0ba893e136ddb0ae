#pragma once

#include "comm/dispatch_layout.h"
#include "comm/transfer.h"
#include "program/ops.h"

// These transfers make up the collectives in program/ops.h. Each keeps references to its arguments.
namespace moesaic::comm {

class AllGatherTransfer final : public Transfer {
 public:
  AllGatherTransfer(const Rank& rank, const op::AllGather& op, int rows, int element_bytes)
      : rank_(rank), op_(op), rows_(rows), element_bytes_(element_bytes) {}

  Communicator::Group group() const override;
  void describe(int source, int target, SendList& send_list) const override;

 private:
  const Rank& rank_;
  const op::AllGather& op_;
  int rows_;
  int element_bytes_;
};

// A dispatch sends a row for each token to other ranks. Every rank of a replica has that replica's rows, so a
// rank takes its own replica's from itself, and another replica's from that one's first rank.
class DispatchTransfer final : public Transfer {
 public:
  enum class To { AllRanks, TheirExperts };

  DispatchTransfer(const DispatchLayout& dispatch, To to, int row_bytes)
      : dispatch_(dispatch), to_(to), row_bytes_(row_bytes) {}

  Communicator::Group group() const override;
  void describe(int source, int target, SendList& send_list) const override;

 private:
  const DispatchLayout& dispatch_;
  To to_;
  int row_bytes_;
};

// A combine returns the experts' results to the ranks of each token's replica, each of which takes its own
// columns.
class CombineTransfer final : public Transfer {
 public:
  CombineTransfer(const DispatchLayout& dispatch, int width, int element_bytes)
      : dispatch_(dispatch), width_(width), element_bytes_(element_bytes) {}

  Communicator::Group group() const override { return Communicator::Group::All; }
  void describe(int source, int target, SendList& send_list) const override;

 private:
  const DispatchLayout& dispatch_;
  int width_;
  int element_bytes_;
};

// The padded dispatch sends `rows` rows of each replica to every rank, which puts them in order of replica.
class PaddedDispatchTransfer final : public Transfer {
 public:
  PaddedDispatchTransfer(const ParallelLayout& layout, int rows, int row_bytes)
      : layout_(layout), rows_(rows), row_bytes_(row_bytes) {}

  Communicator::Group group() const override;
  void describe(int source, int target, SendList& send_list) const override;

 private:
  const ParallelLayout& layout_;
  int rows_;
  int row_bytes_;
};

// In the padded combine, a rank has `rows` rows for each replica, and sends them all. Under expert
// parallelism, the target puts them in order of source.
class PaddedCombineTransfer final : public Transfer {
 public:
  PaddedCombineTransfer(const ParallelLayout& layout, int experts, int rows, int width, int element_bytes)
      : layout_(layout), experts_(experts), rows_(rows), width_(width), element_bytes_(element_bytes) {}

  Communicator::Group group() const override { return Communicator::Group::All; }
  void describe(int source, int target, SendList& send_list) const override;

 private:
  const ParallelLayout& layout_;
  int experts_;
  int rows_;
  int width_;
  int element_bytes_;
};

}  // namespace moesaic::comm
