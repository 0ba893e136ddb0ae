#pragma once

#include "comm/dispatch_layout.h"
#include "comm/transfer.h"
#include "program/ops.h"

// The transfers that make up the collectives in program/ops.h. They refer to what they were made from.
namespace moesaic::comm {

class ColumnJoin final : public Transfer {
 public:
  ColumnJoin(const Rank& rank, const op::JoinColumns& op, int rows) : rank_(rank), op_(op), rows_(rows) {}

  Hub::Circle circle() const override;
  void describe(int source, int target, Parcel& parcel) const override;

 private:
  const Rank& rank_;
  const op::JoinColumns& op_;
  int rows_;
};

// Rows that every rank of a replica has, one for each of its tokens, go to other ranks. A rank takes its own
// replica's from itself, and another's from that one's first rank.
class TokenTransfer final : public Transfer {
 public:
  enum class To { Everyone, TheirExperts };

  TokenTransfer(const Census& census, To to, int row_bytes)
      : census_(census), to_(to), row_bytes_(row_bytes) {}

  Hub::Circle circle() const override;
  void describe(int source, int target, Parcel& parcel) const override;

 private:
  const Census& census_;
  To to_;
  int row_bytes_;
};

class ResultReturn final : public Transfer {
 public:
  ResultReturn(const Census& census, int width, int element_bytes)
      : census_(census), width_(width), element_bytes_(element_bytes) {}

  Hub::Circle circle() const override { return Hub::Circle::All; }
  void describe(int source, int target, Parcel& parcel) const override;

 private:
  const Census& census_;
  int width_;
  int element_bytes_;
};

}  // namespace moesaic::comm
