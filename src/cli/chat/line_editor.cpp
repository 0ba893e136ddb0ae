#include "cli/chat/line_editor.h"

#include <histedit.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <cwchar>
#include <optional>
#include <utility>
#include <vector>

#include "cli/chat/keyboard.h"
#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

constexpr int kHistoryEntries = 1000;
constexpr int kTabColumns = 8;
constexpr const char* kEraseBelow = "\x1b[J";
// libedit gets this key, Ctrl-^, in place of a paste.
constexpr wchar_t kPasteKey = 0x1E;

// These come from no terminal. Up and Down stand for them within a text of several lines.
constexpr const wchar_t* kLineUpKey = L"\x1b[8u";
constexpr const wchar_t* kLineDownKey = L"\x1b[9u";

// These add to libedit's Emacs keys what shells have taught people to expect.
constexpr std::pair<const wchar_t*, const wchar_t*> kKeyBindings[] = {
    {L"^^", L"insert-paste"},
    {L"^?", L"erase"},
    {L"^H", L"erase"},
    {L"^I", L"ed-insert"},
    {L"^U", L"vi-kill-line-prev"},
    {L"^W", L"ed-delete-prev-word"},
    {L"^R", L"em-inc-search-prev"},
    {L"^P", L"older"},
    {L"^N", L"newer"},
    {L"\\e[5~", L"older"},
    {L"\\e[6~", L"newer"},
    {L"\\e[A", L"up"},
    {L"\\eOA", L"up"},
    {L"\\e[B", L"down"},
    {L"\\eOB", L"down"},
    {kLineUpKey, L"ed-prev-line"},
    {kLineDownKey, L"ed-next-line"},
    {L"\\e[1~", L"ed-move-to-beg"},
    {L"\\e[4~", L"ed-move-to-end"},
    {L"\\e[3~", L"ed-delete-next-char"},
    {L"\\e[1;5D", L"ed-prev-word"},
    {L"\\e[1;5C", L"em-next-word"},
    {L"\\e[1;3D", L"ed-prev-word"},
    {L"\\e[1;3C", L"em-next-word"},
};

std::wstring to_wide(std::string_view text) {
  std::wstring wide;
  while (!text.empty()) wide += static_cast<wchar_t>(utf8::pop_front(text));
  return wide;
}

std::string from_wide(std::wstring_view wide) {
  std::string text;
  for (const wchar_t code : wide) utf8::append(text, static_cast<char32_t>(code));
  return text;
}

// Gives this thread a UTF-8 locale, from which libedit takes its encoding and the widths of characters.
class Utf8Locale {
 public:
  Utf8Locale() : locale_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)) {
    if (locale_ == nullptr) fail("line editing needs the C.UTF-8 locale, which this system lacks");
    previous_ = uselocale(locale_);
  }
  ~Utf8Locale() {
    uselocale(previous_);
    freelocale(locale_);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t locale_;
  locale_t previous_ = nullptr;
};

// Keeps the terminal in raw mode, and holds back the signals that would leave it so. libedit's own handlers
// would send each signal on to the whole process group.
class RawMode {
 public:
  explicit RawMode(EditLine* editor) : editor_(editor) {
    struct sigaction hold{};
    hold.sa_handler = [](int number) { held_ |= 1U << number; };
    for (std::size_t index = 0; index < kSignals.size(); ++index)
      sigaction(kSignals[index], &hold, &actions_[index]);
    el_wset(editor_, EL_PREP_TERM, 1);
    std::fputs(Keyboard::kMarkPastes, stderr);
  }
  ~RawMode() {
    std::fputs(Keyboard::kStopMarkingPastes, stderr);
    el_wset(editor_, EL_PREP_TERM, 0);
    for (std::size_t index = 0; index < kSignals.size(); ++index)
      sigaction(kSignals[index], &actions_[index], nullptr);
    for (const int number : kSignals) {
      if (take(number)) raise(number);
    }
  }
  RawMode(const RawMode&) = delete;
  RawMode& operator=(const RawMode&) = delete;

  // Returns whether this signal has arrived, and forgets it.
  static bool take(int number) { return (held_.fetch_and(~(1U << number)) & (1U << number)) != 0; }
  static bool holds_signal() { return held_ != 0; }

 private:
  static constexpr std::array kSignals{SIGINT, SIGWINCH, SIGTSTP, SIGQUIT, SIGTERM, SIGHUP};
  static inline std::atomic<unsigned> held_ = 0;  // Bit n stands for signal n.

  EditLine* editor_;
  std::array<struct sigaction, kSignals.size()> actions_{};
};

winsize window_size() {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0)
    return {.ws_row = 24, .ws_col = 80};
  return window;
}

// Returns how many rows the cursor moves down while `text` is written from the left margin.
int rows_taken(std::wstring_view text) {
  const int width = window_size().ws_col;
  int rows = 0;
  int column = 0;
  for (const wchar_t code : text) {
    column += code == L'\t' ? kTabColumns - column % kTabColumns : std::max(wcwidth(code), 0);
    if (code != L'\n' && column < width) continue;
    ++rows;
    column = code == L'\n' ? 0 : column - width;
  }
  return rows;
}

}  // namespace

class LineEditor::State {
 public:
  State();

  InputLine read(std::string_view prompt);
  std::string expand_pastes(std::string_view text) const;
  template <typename Argument>
  void change_history(int operation, Argument argument) {
    HistEventW event{};
    history_w(history_.get(), &event, operation, argument);
  }

 private:
  struct FoldedPaste {
    std::string label;
    std::string text;
  };

  static State& of(EditLine* editor) {
    void* state = nullptr;
    el_wget(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  template <void (State::*kAction)()>
  void add_action(const wchar_t* name) {
    constexpr auto call = +[](EditLine* editor, wint_t) -> unsigned char {
      (of(editor).*kAction)();
      return CC_REFRESH;
    };
    el_wset(editor_.get(), EL_ADDFN, name, name, call);
  }

  int read_key(wchar_t& key);
  void redraw_after_resize();
  void insert_paste();
  void erase();
  void recall(int depth);
  void older() { recall(depth_ + 1); }
  void newer() { recall(depth_ - 1); }
  void up() {
    before_cursor().find('\n') == std::string::npos ? older() : el_wpush(editor_.get(), kLineUpKey);
  }
  void down() {
    after_cursor().find('\n') == std::string::npos ? newer() : el_wpush(editor_.get(), kLineDownKey);
  }

  std::string before_cursor() const {
    const LineInfoW& line = *el_wline(editor_.get());
    return from_wide({line.buffer, line.cursor});
  }
  std::string after_cursor() const {
    const LineInfoW& line = *el_wline(editor_.get());
    return from_wide({line.cursor, line.lastchar});
  }

  Utf8Locale locale_;
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history_{history_winit(), history_wend};
  // libedit's only complaint is about an unknown terminal, which the constructor mends.
  std::unique_ptr<FILE, int (*)(FILE*)> complaints_{fmemopen(nullptr, 1, "w"), std::fclose};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  std::optional<RawMode> raw_mode_;
  Keyboard keyboard_;
  std::wstring prompt_;
  bool cancelled_ = false;
  int depth_ = 0;  // The line shows the message that is this far back in the history, or at 0 the draft.
  std::wstring draft_;
  std::string paste_;  // This waits for insert_paste().
  std::vector<FoldedPaste> folded_;
};

LineEditor::State::State() {
  if (complaints_) editor_.reset(el_init("moesaic", stdin, stderr, complaints_.get()));
  if (!history_ || !editor_) throw std::bad_alloc();
  change_history(H_SETSIZE, kHistoryEntries);
  change_history(H_SETUNIQUE, 1);

  EditLine* const editor = editor_.get();
  // Over ssh, TERM often names a new terminal that this host does not know. All of those imitate xterm.
  if (el_set(editor, EL_TERMINAL, nullptr) != 0) el_set(editor, EL_TERMINAL, "xterm");
  el_wset(editor, EL_CLIENTDATA, this);
  el_wset(editor, EL_EDITOR, L"emacs");
  el_wset(editor, EL_HIST, history_w, history_.get());
  el_wset(editor, EL_PROMPT, +[](EditLine* self) { return of(self).prompt_.data(); });
  el_wset(editor, EL_GETCFN, +[](EditLine* self, wchar_t* key) { return of(self).read_key(*key); });
  // libedit would swap CR and LF, which makes two line breaks of a pasted CRLF.
  el_wset(editor, EL_SETTY, L"-d", L"-inlcr", L"-icrnl", nullptr);
  add_action<&State::insert_paste>(L"insert-paste");
  add_action<&State::erase>(L"erase");
  add_action<&State::older>(L"older");
  add_action<&State::newer>(L"newer");
  add_action<&State::up>(L"up");
  add_action<&State::down>(L"down");
  for (const auto& [key, action] : kKeyBindings) el_wset(editor, EL_BIND, key, action, nullptr);
}

InputLine LineEditor::State::read(std::string_view prompt) {
  prompt_ = to_wide(prompt);
  cancelled_ = false;
  depth_ = 0;
  raw_mode_.emplace(editor_.get());
  int size = 0;
  const wchar_t* const line = el_wgets(editor_.get(), &size);
  raw_mode_.reset();
  if (line == nullptr) return {cancelled_ ? InputLine::Ending::Cancelled : InputLine::Ending::Closed};
  std::string text = from_wide(line);
  if (text.ends_with('\n')) text.pop_back();
  return {.text = std::move(text)};
}

// Returns 1 with a key, or 0 to end the line without a text.
int LineEditor::State::read_key(wchar_t& key) {
  for (;;) {
    if (cancelled_ || RawMode::take(SIGINT)) {
      cancelled_ = true;
      keyboard_.discard();
      std::fputs(kEraseBelow, stderr);  // The rest of the text would mix with what is written next.
      return 0;
    }
    if (RawMode::take(SIGWINCH)) redraw_after_resize();
    if (RawMode::holds_signal()) {
      raw_mode_.emplace(editor_.get());  // The old mode ends first, and lets the process stop or die.
      el_wset(editor_.get(), EL_REFRESH);
    }
    std::optional<Keyboard::Input> input = keyboard_.read();
    if (!input) continue;
    if (std::holds_alternative<Keyboard::Closed>(*input)) return 0;
    if (auto* const paste = std::get_if<Keyboard::Paste>(&*input)) {
      paste_ = std::move(paste->text);
      key = kPasteKey;
    } else {
      key = static_cast<wchar_t>(std::get<char32_t>(*input));
    }
    return 1;
  }
}

// Terminals wrap their text anew when their width changes, and libedit does not expect that.
void LineEditor::State::redraw_after_resize() {
  const int rows = rows_taken(prompt_ + to_wide(before_cursor()));
  fmt::print(stderr, "\r{}{}", rows > 0 ? fmt::format("\x1b[{}A", rows) : "", kEraseBelow);
  el_resize(editor_.get());
  el_wset(editor_.get(), EL_REFRESH);
}

void LineEditor::State::insert_paste() {
  std::string shown = std::exchange(paste_, {});
  // libedit cannot draw a line that is taller than the window.
  const bool fits =
      rows_taken(prompt_ + to_wide(before_cursor() + shown + after_cursor())) < window_size().ws_row - 1;
  if ((!fits && shown.size() > 1) || printable(shown, "\t\n") != shown) {
    const auto lines = std::ranges::count(trim_end(shown), '\n') + 1;
    const std::string size =
        lines > 1 ? fmt::format("{} lines", lines) : fmt::format("{} bytes", shown.size());
    std::string label = fmt::format("[Paste {}: {}]", folded_.size() + 1, size);
    folded_.push_back({label, std::move(shown)});
    shown = std::move(label);
  }
  el_winsertstr(editor_.get(), to_wide(shown).c_str());
}

// A label goes as a whole, since part of one would be sent as it stands.
void LineEditor::State::erase() {
  const std::string text = before_cursor();
  const auto paste =
      std::ranges::find_if(folded_, [&](const auto& one) { return text.ends_with(one.label); });
  el_deletestr(editor_.get(), paste == folded_.end() ? 1 : static_cast<int>(paste->label.size()));
}

// libedit's own commands would keep only 1024 characters of the draft.
void LineEditor::State::recall(int depth) {
  if (depth < 0) return;
  HistEventW entry{};
  for (int step = 0; step < depth; ++step) {
    if (history_w(history_.get(), &entry, step == 0 ? H_FIRST : H_NEXT) != 0) return;
  }
  const std::wstring line = to_wide(before_cursor() + after_cursor());
  if (std::exchange(depth_, depth) == 0) draft_ = line;
  el_cursor(editor_.get(), static_cast<int>(utf8::count(after_cursor())));
  el_deletestr(editor_.get(), static_cast<int>(line.size()));
  el_winsertstr(editor_.get(), depth == 0 ? draft_.c_str() : entry.str);
}

std::string LineEditor::State::expand_pastes(std::string_view text) const {
  std::string whole;
  while (!text.empty()) {
    const auto paste =
        std::ranges::find_if(folded_, [&](const auto& one) { return text.starts_with(one.label); });
    whole += paste == folded_.end() ? text.substr(0, 1) : std::string_view(paste->text);
    text.remove_prefix(paste == folded_.end() ? 1 : paste->label.size());
  }
  return whole;
}

LineEditor::LineEditor() : state_(std::make_unique<State>()) {}

LineEditor::~LineEditor() = default;

InputLine LineEditor::read(std::string_view prompt) { return state_->read(prompt); }

std::string LineEditor::expand_pastes(std::string_view text) const { return state_->expand_pastes(text); }

void LineEditor::add_to_history(std::string_view text) {
  state_->change_history(H_ENTER, to_wide(text).c_str());
}

}  // namespace moesaic
