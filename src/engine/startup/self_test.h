#pragma once

#include <vector>

#include "program/backend.h"
#include "program/program.h"

namespace moesaic {

// Runs each kind of kernel that `program` needs on a small, awkwardly shaped problem, and throws an Error
// that names the first whose result differs from the reference back end's. Takes a few milliseconds.
void self_test(Backend& backend, const Program& program);

// Returns what `backend` computes on those problems. It tells apart back ends that give different bits.
std::vector<float> self_test_results(Backend& backend, const Program& program);

// Returns the results of a small expert in each format in which the program's may migrate.
std::vector<float> migrating_expert_results(Backend& backend, const Program& program);

}  // namespace moesaic
