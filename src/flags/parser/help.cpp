#include "flags/parser/help.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

constexpr std::size_t kLineWidth = 110;
constexpr std::size_t kHelpColumn = 40;

// Returns a text such as "-q, --quantization NAME".
std::string synopsis(const Flag& flag) {
  std::vector<std::string> names = split(flag.names, ',');
  for (std::string& name : names) {
    if (flag.form == Flag::Form::Toggle && name.starts_with("--")) name.insert(2, "[no-]");
  }
  return fmt::format("{}{}{}{}", fmt::join(names, ", "), flag.takes_value() ? " " : "", flag.value_name,
                     flag.form == Flag::Form::List ? "..." : "");
}

// Neighbouring flags with the same help share one row.
struct HelpRow {
  std::vector<std::string> synopses;
  std::string help;
};

std::vector<HelpRow> rows_of(const FlagGroup& group) {
  std::vector<HelpRow> rows;
  for (const Flag& flag : group.flags) {
    if (rows.empty() || rows.back().help != flag.help) rows.push_back({.help = flag.help});
    rows.back().synopses.push_back(synopsis(flag));
  }
  return rows;
}

// Continues `line` with the words, and starts each further line at `indent`.
std::string wrap(std::string line, const std::vector<std::string>& words, std::size_t indent) {
  std::string text;
  line.resize(std::max(line.size(), indent - 1), ' ');
  for (const std::string& word : words) {
    if (line.size() >= indent && line.size() + 1 + word.size() > kLineWidth) {
      text += std::exchange(line, std::string(indent - 1, ' ')) + '\n';
    }
    line += ' ' + word;
  }
  return text + line + '\n';
}

std::string two_columns(const std::string& left, const std::string& right) {
  const std::string line = "  " + left;
  const std::vector<std::string> words = split(right, ' ');
  return line.size() < kHelpColumn - 1 ? wrap(line, words, kHelpColumn)
                                       : line + '\n' + wrap("", words, kHelpColumn);
}

std::string plain_text(const FlagGroup& group) {
  std::string text = fmt::format("\n{}:\n", group.title);
  for (HelpRow& row : rows_of(group)) {
    if (group.verdict == FlagGroup::Verdict::Honoured) {
      text += two_columns(fmt::to_string(fmt::join(row.synopses, "; ")), row.help);
    } else {
      for (std::size_t index = 0; index + 1 < row.synopses.size(); ++index) row.synopses[index] += ';';
      text += wrap("", split(row.help + ':', ' '), 2) + wrap("", row.synopses, 6);
    }
  }
  return text;
}

std::string table_cell(std::string_view text, std::string_view special) {
  std::string cell;
  for (const char c : text) {
    if (special.find(c) != special.npos) cell += '\\';
    cell += c;
  }
  return cell;
}

std::string markdown_table(const FlagGroup& group) {
  std::string text =
      group.verdict == FlagGroup::Verdict::Honoured ? "| Flag | Meaning |\n" : "| Flags | Reason |\n";
  text += "|---|---|\n";
  for (const HelpRow& row : rows_of(group)) {
    text +=
        fmt::format("| {} | {} |\n", table_cell(fmt::format("`{}`", fmt::join(row.synopses, "`, `")), "|"),
                    table_cell(row.help, "|*"));
  }
  return text;
}

}  // namespace

std::string program_help(const std::vector<CommandHelp>& commands) {
  std::string text =
      "moesaic serves quantized mixture-of-experts language models.\n\n"
      "Usage: moesaic COMMAND [flags]\n\nCommands:\n";
  for (const CommandHelp& command : commands)
    text += fmt::format("  {:<18}{}\n", command.name, command.summary);
  return text +
         "\nFlags:\n"
         "  -h, --help        Print this; after a command, print its flags\n"
         "  --flag-reference  Print every command's flags as Markdown\n"
         "  -v, --version     Print the version\n";
}

std::string command_help(const CommandHelp& command) {
  std::string usage = "moesaic " + command.name;
  std::string groups;
  for (const FlagGroup& group : command.groups) {
    groups += plain_text(group);
    for (const Flag& flag : group.flags) {
      if (!flag.names.starts_with('-')) usage += ' ' + split(flag.names, ',').front();
    }
  }
  return fmt::format("{}.\n\nUsage: {} [flags]\n{}", command.summary, usage, groups);
}

std::string flag_reference(const std::vector<CommandHelp>& commands) {
  struct Section {
    const FlagGroup* group;
    std::string table;
    std::vector<std::string> commands;
  };
  std::vector<Section> sections;
  for (const CommandHelp& command : commands) {
    for (const FlagGroup& group : command.groups) {
      std::string table = markdown_table(group);
      auto section = std::ranges::find(sections, table, &Section::table);
      if (section == sections.end()) section = sections.insert(section, {&group, std::move(table)});
      section->commands.push_back(command.name);
    }
  }
  std::ranges::stable_sort(sections, {}, [](const Section& section) { return section.group->verdict; });

  std::string text =
      "## Flags\n\n`moesaic --flag-reference` prints this section, from the table that the parser uses.\n";
  for (const Section& section : sections) {
    text += fmt::format("\n### {}\n\nTaken by `{}`.\n\n{}", section.group->title,
                        fmt::join(section.commands, "`, `"), section.table);
  }
  return text;
}

}  // namespace moesaic
