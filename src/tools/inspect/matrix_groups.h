#pragma once

#include <compare>
#include <string>
#include <vector>

#include "checkpoint/load_options.h"

namespace moesaic {

// Holds what matrices have in common if they differ only in their layer and expert.
struct MatrixKind {
  std::string name;  // with "*" for those two numbers
  MatrixRole role{};
  Shape shape;
  std::string stored_type;  // empty if the matrix is at fault
  std::string format;       // in memory
  std::string activations;

  auto operator<=>(const MatrixKind&) const = default;
};

// A group holds the matrices of one kind in each of these experts of each of these layers.
struct MatrixGroup {
  MatrixKind kind;
  std::vector<int> layers;   // empty outside the layers
  std::vector<int> experts;  // empty unless each expert, or shard, has a tensor of its own
  std::size_t bytes = 0;     // the group's total
};

// Returns the groups in order of first appearance.
std::vector<MatrixGroup> group_matrices(const std::vector<TakenMatrix>& matrices);

}  // namespace moesaic
