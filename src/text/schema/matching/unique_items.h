#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/json.h"
#include "text/schema/schema.h"

// Under `uniqueItems`, an array or an object must be steered away from an earlier item while it still can be.
// A container's "duplicates" are the values that it may not become, and that have all its members so far.
namespace moesaic::schema {

using Values = std::vector<const SortedJson*>;  // No two are equal.

bool includes(const Values& values, const SortedJson& value);
Values of_kind(const Values& values, Kinds kind);
// Returns the numbers as NumberSet takes them.
std::vector<std::string> number_texts(const Values& values);
// Returns the containers that have this member. A key is an array's index or an object's name.
Values having(const Values& containers, const SortedJson& key, const SortedJson& member);

// Returns whether the node has a value that is not banned.
bool has_other_value(const Schema& schema, int node, const Values& banned);

// These return whether the container can be finished so that it differs from all its duplicates.
bool can_differ(const Schema& schema, const ArrayProgress& array, const Values& duplicates);
bool can_differ(const Schema& schema, const ObjectProgress& object, const Values& duplicates);
// This overload assumes that `member` is the next property.
bool can_differ(const Schema& schema, const ObjectProgress& object, const ObjectRule::Named& member,
                const Values& duplicates);

// These return the values that the container's last member may not take. The progress counts that member
// already.
Values dead_ends(const Schema& schema, const ArrayProgress& array, const Values& duplicates);
Values dead_ends(const Schema& schema, const ObjectProgress& object, const std::string& name,
                 const Values& duplicates);

}  // namespace moesaic::schema
