#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace moesaic {

// Uses decimal units, as model hubs and disks do: "269.1 MB".
std::string format_file_size(std::uint64_t bytes);

// One count for the whole process grows as weight files are read. It tells a slow start-up from one that is
// stuck.
void note_progress();
std::uint64_t progress_count();

// Shows the progress of one job, on standard error: a bar on a terminal, and elsewhere a log line now and
// then. A job that ends quickly shows nothing.
class Progress {
 public:
  // Files are shown as format_file_size() shows them, and memory as format_bytes() does.
  enum class Unit { FileBytes, MemoryBytes, Requests };

  Progress(std::string label, std::uint64_t total, bool visible, Unit unit = Unit::FileBytes);
  ~Progress() { erase_bar(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // `count` more units are done, which makes `held` in all, counting those from earlier runs.
  void advance(std::uint64_t count, std::uint64_t held);
  // Frees the terminal's line for a message.
  void erase_bar();

 private:
  using Clock = std::chrono::steady_clock;

  void draw_bar(double fraction, const std::string& figures);

  std::string label_;
  std::uint64_t total_;
  Unit unit_;
  bool visible_;
  bool on_terminal_;
  bool bar_drawn_ = false;
  std::uint64_t arrived_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

// A rank holds one of these while it loads `bytes` of weights. All of a process's ranks share one Progress.
class WeightLoading {
 public:
  explicit WeightLoading(std::uint64_t bytes);
  ~WeightLoading();
  WeightLoading(const WeightLoading&) = delete;
  WeightLoading& operator=(const WeightLoading&) = delete;

  // A back end calls this, from any thread, for each piece that it has loaded.
  static void advance(std::uint64_t bytes);
};

}  // namespace moesaic
