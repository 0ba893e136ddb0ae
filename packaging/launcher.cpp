// The tarball's bin/moesaic. It is linked statically, and starts the program on the tarball's own loader,
// libraries and locale, so it needs nothing of the host but the kernel: no shell, and no /proc.

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

int main(int count, char** arguments) {
  const std::filesystem::path self = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  const std::filesystem::path lib = std::filesystem::canonical(self).parent_path().parent_path() / "lib";
  std::string words[] = {lib / "ld.so", "--library-path", lib, lib / "moesaic"};
  // The host's GPU driver may be there.
  if (const char* others = std::getenv("LD_LIBRARY_PATH"); others != nullptr && *others != '\0')
    words[2].append(":").append(others);
  setenv("LOCPATH", (lib / "locale").c_str(), 1);

  std::vector<char*> line;
  for (std::string& word : words) line.push_back(word.data());
  line.insert(line.end(), arguments + 1, arguments + count + 1);
  execv(line.front(), line.data());
  std::perror(line.front());
  return 1;
}
