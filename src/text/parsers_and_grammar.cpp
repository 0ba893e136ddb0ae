// The folders below have no modules of their own in CMakeLists.txt, so they are compiled here.
#include "text/grammar/absent/grammar_compiler.cpp"
#include "text/parsers/call_parser.cpp"
#include "text/parsers/call_syntax.cpp"
#include "text/parsers/parser_names.cpp"
#include "text/parsers/reasoning_parser.cpp"
#include "text/parsers/reply_delta.cpp"
#include "text/parsers/reply_format.cpp"
