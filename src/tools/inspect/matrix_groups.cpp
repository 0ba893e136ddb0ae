#include "tools/inspect/matrix_groups.h"

#include <charconv>
#include <map>
#include <ranges>

namespace moesaic {
namespace {

// The first number in a dotted name is the layer, and the second the expert, or the shard of a table.
MatrixGroup group_of_one(const TakenMatrix& matrix) {
  const WeightInfo& info = matrix.weight->info();
  MatrixGroup group{.kind = {.role = matrix.role, .shape = matrix.shape, .stored_type = matrix.stored_type},
                    .bytes = info.bytes()};
  if (!matrix.stored_type.empty()) {
    group.kind.format = info.format.describe();
    group.kind.activations = info.activations.describe();
  }
  for (const auto letters : std::views::split(std::string_view(matrix.name), '.')) {
    std::string_view part(letters.begin(), letters.end());
    const std::string_view stem = part.starts_with("shard_") ? "shard_" : "";
    part.remove_prefix(stem.size());
    int number = 0;
    const auto [end, fault] = std::from_chars(part.data(), part.data() + part.size(), number);
    if (fault == std::errc{} && end == part.data() + part.size() && group.experts.empty()) {
      (group.layers.empty() ? group.layers : group.experts).push_back(number);
      part = "*";
    }
    group.kind.name.append(group.kind.name.empty() ? "" : ".").append(stem).append(part);
  }
  return group;
}

using Axis = std::vector<int> MatrixGroup::*;

// Joins the groups that differ only along one axis.
std::vector<MatrixGroup> fold(std::vector<MatrixGroup> groups, Axis along, Axis other) {
  std::vector<MatrixGroup> folded;
  std::map<std::pair<std::vector<int>, MatrixKind>, std::size_t> places;
  for (MatrixGroup& group : groups) {
    const auto [place, added] = places.try_emplace({group.*other, group.kind}, folded.size());
    if (added) {
      folded.push_back(std::move(group));
      continue;
    }
    MatrixGroup& joined = folded[place->second];
    (joined.*along).insert((joined.*along).end(), (group.*along).begin(), (group.*along).end());
    joined.bytes += group.bytes;
  }
  return folded;
}

}  // namespace

std::vector<MatrixGroup> group_matrices(const std::vector<TakenMatrix>& matrices) {
  std::vector<MatrixGroup> groups;
  groups.reserve(matrices.size());
  for (const TakenMatrix& matrix : matrices) groups.push_back(group_of_one(matrix));
  groups = fold(std::move(groups), &MatrixGroup::experts, &MatrixGroup::layers);
  return fold(std::move(groups), &MatrixGroup::layers, &MatrixGroup::experts);
}

}  // namespace moesaic
