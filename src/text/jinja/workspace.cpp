#include "text/jinja/workspace.h"

#include "core/error.h"
#include "text/jinja/value.h"

namespace moesaic::jinja {
namespace {

thread_local Workspace* active = nullptr;

}  // namespace

Workspace::Workspace(const Limits& limits) : limits_(limits) { active = this; }

Workspace::~Workspace() {
  objects_.clear();
  active = nullptr;
}

Workspace& Workspace::current() { return *active; }

Object* Workspace::adopt(std::unique_ptr<Object> object) {
  objects_.push_back(std::move(object));
  return objects_.back().get();
}

void spend_steps(std::size_t steps) {
  active->steps_ += static_cast<std::int64_t>(steps);
  if (active->steps_ > active->limits_.steps) fail("exceeded the limit of {} steps", active->limits_.steps);
}

void check_string_size(std::size_t bytes) {
  const std::size_t limit = active->limits().string_bytes;
  if (bytes > limit) fail("a string or the output exceeded the limit of {} bytes", limit);
}

void check_list_size(std::size_t items) {
  const std::size_t limit = active->limits().list_items;
  if (items > limit) fail("a list exceeded the limit of {} items", limit);
}

Reservation::Reservation() : workspace_(active) {}

Reservation::~Reservation() {
  if (workspace_) workspace_->memory_bytes_ -= bytes_;
}

void Reservation::add(std::size_t bytes) {
  if (!workspace_) return;
  const std::size_t limit = workspace_->limits_.memory_bytes;
  if (workspace_->memory_bytes_ + bytes > limit) fail("exceeded the limit of {} bytes of memory", limit);
  workspace_->lease_.cover(workspace_->memory_bytes_ + bytes);
  workspace_->memory_bytes_ += bytes;
  bytes_ += bytes;
}

DepthGuard::DepthGuard() {
  spend_steps(1);
  if (active->depth_ == active->limits_.depth)
    fail("recursion exceeded the limit of {} levels", active->depth_);
  ++active->depth_;
}

DepthGuard::~DepthGuard() { --active->depth_; }

}  // namespace moesaic::jinja
