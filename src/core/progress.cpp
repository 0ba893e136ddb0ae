#include "core/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <optional>
#include <utility>

#include "core/log.h"
#include "core/memory/allocation.h"

namespace moesaic {
namespace {

constexpr std::chrono::milliseconds kBarInterval{100};
constexpr std::chrono::milliseconds kLineInterval{5000};
constexpr std::size_t kBarWidth = 20;
constexpr std::size_t kUsualColumns = 80;
constexpr const char* kEraseLine = "\r\x1b[K";

std::atomic<std::uint64_t> progress_notes = 0;

struct {
  std::mutex mutex;
  int ranks = 0;
  std::uint64_t total = 0;
  std::uint64_t done = 0;
  std::optional<Progress> progress;  // set while a rank is loading
} weight_loading;

std::size_t terminal_columns() {
  winsize window{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : kUsualColumns;
}

}  // namespace

std::string format_file_size(std::uint64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return fmt::format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return fmt::format("{:.1f} MB", amount / 1e6);
  return fmt::format("{:.1f} kB", amount / 1e3);
}

void note_progress() { progress_notes.fetch_add(1, std::memory_order_relaxed); }

std::uint64_t progress_count() { return progress_notes.load(std::memory_order_relaxed); }

Progress::Progress(std::string label, std::uint64_t total, bool visible, Unit unit)
    : label_(std::move(label)),
      total_(total),
      unit_(unit),
      visible_(visible),
      on_terminal_(isatty(STDERR_FILENO) == 1) {}

void Progress::advance(std::uint64_t count, std::uint64_t held) {
  arrived_ += count;
  const Clock::time_point now = Clock::now();
  if (!visible_ || now - last_shown_ < (on_terminal_ ? kBarInterval : kLineInterval)) return;
  last_shown_ = now;

  const double fraction = static_cast<double>(held) / static_cast<double>(total_);
  const double rate = static_cast<double>(arrived_) / std::chrono::duration<double>(now - start_).count();
  std::string figures = fmt::format("{:3}% of ", static_cast<int>(100 * fraction));
  const auto size = [this](std::uint64_t bytes) {
    return unit_ == Unit::MemoryBytes ? format_bytes(bytes) : format_file_size(bytes);
  };
  figures += unit_ == Unit::Requests
                 ? fmt::format("{} requests, {:.1f}/s", total_, rate)
                 : fmt::format("{}, {}/s", size(total_), size(static_cast<std::uint64_t>(rate)));
  if (arrived_ > 0) {
    const auto seconds_left = static_cast<long>(static_cast<double>(total_ - held) / rate);
    figures += fmt::format(", {}:{:02} left", seconds_left / 60, seconds_left % 60);
  }
  if (on_terminal_) {
    draw_bar(fraction, figures);
  } else {
    log::info("{}: {}", label_, figures);
  }
}

void Progress::draw_bar(double fraction, const std::string& figures) {
  const std::string filled(static_cast<std::size_t>(fraction * kBarWidth), '#');
  const std::string line = fmt::format("[{:.<{}}] {}  {}", filled, kBarWidth, figures, label_);
  // A line that wrapped could not be erased.
  fmt::print(stderr, "{}{}", kEraseLine, line.substr(0, terminal_columns() - 1));
  bar_drawn_ = true;
}

void Progress::erase_bar() {
  if (std::exchange(bar_drawn_, false)) std::fputs(kEraseLine, stderr);
}

WeightLoading::WeightLoading(std::uint64_t bytes) {
  auto& [mutex, ranks, total, done, progress] = weight_loading;
  const std::lock_guard lock(mutex);
  if (ranks++ == 0) total = done = 0;
  total += bytes;
  progress.emplace("Loading", total, total > 0, Progress::Unit::MemoryBytes);
}

// A replica logs a line once its ranks have loaded, even if others are still at work.
WeightLoading::~WeightLoading() {
  const std::lock_guard lock(weight_loading.mutex);
  weight_loading.progress->erase_bar();
  if (--weight_loading.ranks == 0) weight_loading.progress.reset();
}

void WeightLoading::advance(std::uint64_t bytes) {
  auto& [mutex, ranks, total, done, progress] = weight_loading;
  const std::lock_guard lock(mutex);
  if (!progress) return;
  // An embedding table that is the lm_head too is read twice, but counts once in the total.
  done = std::min(done + bytes, total);
  progress->advance(bytes, done);
}

}  // namespace moesaic
