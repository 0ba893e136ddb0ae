#include "cli/chat/line_editor.h"

#include <histedit.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <iostream>
#include <optional>
#include <utility>

#include "cli/chat/keyboard.h"
#include "cli/chat/paste_labels.h"
#include "cli/chat/raw_mode.h"
#include "cli/chat/wide_text.h"
#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

constexpr int kHistoryEntries = 1000;
constexpr const char* kEraseBelow = "\x1b[J";
// libedit gets this key, Ctrl-^, in place of a paste.
constexpr wchar_t kPasteKey = 0x1E;
// libedit gets this key, Ctrl-_, after any command that has cut a paste's label or moved into one.
constexpr wchar_t kMendKey = 0x1F;

// These come from no terminal. An action pushes one to run a command of libedit's own.
constexpr const wchar_t* kLineUpKey = L"\x1b[8u";
constexpr const wchar_t* kLineDownKey = L"\x1b[9u";
constexpr const wchar_t* kEraseWordKey = L"\x1b[7u";

// These add to libedit's Emacs keys what shells have taught people to expect.
constexpr std::pair<const wchar_t*, const wchar_t*> kKeyBindings[] = {
    {L"^^", L"insert-paste"},
    {L"^_", L"mend-labels"},
    {L"^I", L"ed-insert"},
    {L"^U", L"vi-kill-line-prev"},
    {L"^W", L"erase-word"},
    {kEraseWordKey, L"ed-delete-prev-word"},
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

// Returns a stream to standard error on which labels are legible. It is unbuffered, so that each write has
// whole characters.
FILE* open_screen() {
  constexpr auto write = [](void*, const char* bytes, std::size_t size) {
    std::cerr << PasteLabels::legible(utf8::repaired({bytes, size}));
    return static_cast<ssize_t>(size);
  };
  FILE* const screen = fopencookie(nullptr, "w", {.write = write});
  if (screen != nullptr) std::setvbuf(screen, nullptr, _IONBF, 0);
  return screen;
}

winsize window_size() {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0)
    return {.ws_row = 24, .ws_col = 80};
  return window;
}

}  // namespace

class LineEditor::State {
 public:
  State();

  InputLine read(std::string_view prompt, const std::atomic<bool>& cancelled);
  Keyboard& keyboard() { return keyboard_; }
  const PasteLabels& labels() const { return labels_; }
  template <typename Argument>
  void change_history(int operation, Argument argument) {
    HistEventW event{};
    history_w(history_.get(), &event, operation, argument);
  }

 private:
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;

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
  void erase_word();
  void mend_labels();
  void move_cursor_to(std::size_t character);
  void replace_line(std::wstring_view text);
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
    const LineInfoW& info = *el_wline(editor_.get());
    return from_wide({info.buffer, info.cursor});
  }
  std::string after_cursor() const {
    const LineInfoW& info = *el_wline(editor_.get());
    return from_wide({info.cursor, info.lastchar});
  }
  PasteLabels::Line line() const { return {before_cursor() + after_cursor(), before_cursor().size()}; }

  RawMode raw_mode_;  // This comes first, since libedit changes the terminal's mode when it starts and ends.
  Utf8Locale locale_;
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history_{history_winit(), history_wend};
  // libedit's only complaint is about an unknown terminal, which the constructor mends.
  File complaints_{fmemopen(nullptr, 1, "w"), std::fclose};
  File screen_{open_screen(), std::fclose};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  Keyboard keyboard_;
  std::wstring prompt_;
  const std::atomic<bool>* cancelled_ = nullptr;
  std::size_t cursor_before_key_ = 0;
  std::int64_t keys_read_ = 0;
  std::optional<std::int64_t> last_backslash_;  // This was `keys_read_` when one was typed at the end.
  int depth_ = 0;  // The line shows the message that is this far back in the history, or at 0 the draft.
  std::wstring draft_;
  std::string paste_;  // This waits for insert_paste().
  PasteLabels labels_;
};

LineEditor::State::State() {
  if (complaints_ && screen_) {
    editor_.reset(el_init_fd("moesaic", stdin, screen_.get(), complaints_.get(), STDIN_FILENO, STDERR_FILENO,
                             STDERR_FILENO));
  }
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
  // libedit sets this second mode when a line ends, and it must stay as raw as RawMode made it.
  el_wset(editor, EL_SETTY, L"-x", L"-inlcr", L"-icrnl", L"-icanon", L"-echo", L"-iexten", L"+noflsh",
          nullptr);
  add_action<&State::insert_paste>(L"insert-paste");
  add_action<&State::erase_word>(L"erase-word");
  add_action<&State::mend_labels>(L"mend-labels");
  add_action<&State::older>(L"older");
  add_action<&State::newer>(L"newer");
  add_action<&State::up>(L"up");
  add_action<&State::down>(L"down");
  for (const auto& [key, action] : kKeyBindings) el_wset(editor, EL_BIND, key, action, nullptr);
  RawMode::enter();
}

InputLine LineEditor::State::read(std::string_view prompt, const std::atomic<bool>& cancelled) {
  prompt_ = to_wide(prompt);
  cancelled_ = &cancelled;
  depth_ = 0;
  // A shell may bring a running job back to the foreground without any signal.
  RawMode::enter();
  // The prompt is drawn anew, whatever happened during the reply.
  RawMode::take_resized();
  RawMode::take_resumed();
  int size = 0;
  const wchar_t* const entered = el_wgets(editor_.get(), &size);
  if (entered == nullptr) return {cancelled ? InputLine::Ending::Cancelled : InputLine::Ending::Closed};
  std::string text = from_wide(entered);
  if (text.ends_with('\n')) text.pop_back();
  const bool goes_on = text.ends_with('\\') && last_backslash_ == keys_read_ - 1;
  return {goes_on ? InputLine::Ending::Continued : InputLine::Ending::Entered, std::move(text)};
}

// Returns 1 with a key, or 0 to end the line without a text.
int LineEditor::State::read_key(wchar_t& key) {
  const PasteLabels::Line now = line();
  if (labels_.mended(now, false) != now) {
    key = kMendKey;
    return 1;
  }
  cursor_before_key_ = now.cursor;
  for (;;) {
    if (*cancelled_) {
      keyboard_.discard();
      std::fputs(kEraseBelow, stderr);  // The rest of the text would mix with what is written next.
      return 0;
    }
    if (RawMode::take_resized()) redraw_after_resize();
    if (RawMode::take_resumed()) el_wset(editor_.get(), EL_REFRESH);
    std::optional<Keyboard::Input> input = keyboard_.read();
    if (!input) continue;
    if (std::holds_alternative<Keyboard::Closed>(*input)) return 0;
    if (auto* const paste = std::get_if<Keyboard::Paste>(&*input)) {
      paste_ = std::move(paste->text);
      key = kPasteKey;
    } else {
      key = static_cast<wchar_t>(std::get<char32_t>(*input));
    }
    ++keys_read_;
    if (key == L'\\' && now.cursor == now.text.size()) last_backslash_ = keys_read_;
    return 1;
  }
}

// Terminals wrap their text anew when their width changes, and libedit does not expect that.
void LineEditor::State::redraw_after_resize() {
  const int rows = rows_taken(prompt_ + to_wide(before_cursor()), window_size().ws_col);
  fmt::print(stderr, "\r{}{}", rows > 0 ? fmt::format("\x1b[{}A", rows) : "", kEraseBelow);
  el_resize(editor_.get());
  el_wset(editor_.get(), EL_REFRESH);
}

void LineEditor::State::insert_paste() {
  std::string shown = std::exchange(paste_, {});
  // libedit cannot draw a line that is taller than the window.
  const winsize window = window_size();
  const bool fits = rows_taken(prompt_ + to_wide(before_cursor() + shown + after_cursor()), window.ws_col) <
                    window.ws_row - 1;
  const bool is_plain = PasteLabels::legible(printable(shown, "\t\n")) == shown;
  if ((!fits && shown.size() > 1) || !is_plain) shown = labels_.fold(std::move(shown));
  el_winsertstr(editor_.get(), to_wide(shown).c_str());
}

// libedit would take a label for punctuation, and erase the word before it too.
void LineEditor::State::erase_word() {
  const std::string before = before_cursor();
  const std::string_view text = trim_end(before);
  const std::string_view last = text.substr(text.empty() ? 0 : text.size() - utf8::last(text).size);
  if (PasteLabels::legible(last) == last) return el_wpush(editor_.get(), kEraseWordKey);
  el_deletestr(editor_.get(), static_cast<int>(before.size() - text.size()) + 1);
}

void LineEditor::State::mend_labels() {
  const PasteLabels::Line now = line();
  const PasteLabels::Line mended = labels_.mended(now, now.cursor < cursor_before_key_);
  replace_line(to_wide(mended.text));
  move_cursor_to(utf8::count(mended.text.substr(0, mended.cursor)));
}

void LineEditor::State::move_cursor_to(std::size_t character) {
  el_cursor(editor_.get(), static_cast<int>(character) - static_cast<int>(utf8::count(before_cursor())));
}

// Only the part that differs is replaced, since Ctrl-Y brings back whatever is deleted here.
void LineEditor::State::replace_line(std::wstring_view text) {
  const std::wstring whole = to_wide(line().text);
  std::wstring_view old = whole;
  for (; !old.empty() && text.ends_with(old.back()); old.remove_suffix(1)) text.remove_suffix(1);
  move_cursor_to(old.size());
  for (; !old.empty() && text.starts_with(old.front()); old.remove_prefix(1)) text.remove_prefix(1);
  el_deletestr(editor_.get(), static_cast<int>(old.size()));
  el_winsertstr(editor_.get(), std::wstring(text).c_str());
}

// libedit's own commands would keep only 1024 characters of the draft.
void LineEditor::State::recall(int depth) {
  if (depth < 0) return;
  HistEventW entry{};
  for (int step = 0; step < depth; ++step) {
    if (history_w(history_.get(), &entry, step == 0 ? H_FIRST : H_NEXT) != 0) return;
  }
  if (std::exchange(depth_, depth) == 0) draft_ = to_wide(line().text);
  replace_line(depth == 0 ? draft_.c_str() : entry.str);
  move_cursor_to(utf8::count(line().text));
}

LineEditor::LineEditor() : state_(std::make_unique<State>()) {}

LineEditor::~LineEditor() = default;

InputLine LineEditor::read(std::string_view prompt, const std::atomic<bool>& cancelled) {
  return state_->read(prompt, cancelled);
}

void LineEditor::read_ahead() { state_->keyboard().read_ahead(); }

std::string LineEditor::expand_pastes(std::string_view text) const { return state_->labels().expand(text); }

void LineEditor::add_to_history(std::string_view text) {
  state_->change_history(H_ENTER, to_wide(text).c_str());
}

}  // namespace moesaic
