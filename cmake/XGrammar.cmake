# Builds XGrammar from its source distribution on PyPI as the static library `xgrammar`, or stops if that
# cannot be had. With MOESAIC_XGRAMMAR=OFF there is no such target, and the program refuses structured output.
# XGrammar's own build is not used: it forces link-time optimization, -Werror and Python bindings.
set(MOESAIC_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "XGrammar's source distribution, if it is not to be downloaded")
option(MOESAIC_XGRAMMAR "Build structured output" ON)

set(xgrammar_name xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_root ${CMAKE_BINARY_DIR}/${xgrammar_name})

# A setting of the user's pip, from the environment or from pip's files. pip itself may be absent.
function(pip_setting result name default)
  string(TOUPPER "PIP_${name}" variable)
  string(REPLACE "-" "_" variable ${variable})
  set(value "$ENV{${variable}}")
  if(NOT value)
    execute_process(COMMAND python3 -m pip config list OUTPUT_VARIABLE settings ERROR_QUIET TIMEOUT 10)
    if(settings MATCHES "(global|install|download)\\.${name}='([^']+)'")
      set(value "${CMAKE_MATCH_2}")
    else()
      set(value "${default}")
    endif()
  endif()
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

function(fail_without_xgrammar reason)
  message(FATAL_ERROR "Structured output needs ${xgrammar_name}.tar.gz, but ${reason}. Give a copy of PyPI's file "
    "with -DMOESAIC_XGRAMMAR_ARCHIVE=FILE, or build without structured output with -DMOESAIC_XGRAMMAR=OFF. "
    "`make` takes these in CMAKE_ARGS.")
endfunction()

# The message leaves the URL out, since an index's may hold a password.
function(download_or_fail what url file)
  file(DOWNLOAD ${url} ${file} ${ARGN} STATUS status)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    file(REMOVE ${file})
    fail_without_xgrammar("${what} could not be downloaded from the Python package index: ${status}")
  endif()
endfunction()

# Follows the index's link to the archive (PEP 503). `pip download` would install the build's dependencies too.
function(download_xgrammar archive)
  pip_setting(index index-url https://pypi.org/simple)
  pip_setting(certificates cert "${CMAKE_TLS_CAINFO}")
  set(options TLS_VERIFY ON INACTIVITY_TIMEOUT 10)
  if(certificates)
    list(APPEND options TLS_CAINFO ${certificates})
  endif()

  string(REGEX REPLACE "/+$" "" index "${index}")
  download_or_fail("the list of releases" ${index}/xgrammar/ ${archive}.html ${options} TIMEOUT 10)
  file(READ ${archive}.html page)
  if(NOT page MATCHES "href=\"([^\"#]*${xgrammar_name}\\.tar\\.gz)")
    fail_without_xgrammar("the Python package index does not list it")
  endif()
  set(link ${CMAKE_MATCH_1})
  if(link MATCHES "^/")
    string(REGEX MATCH "^[a-z]+://[^/]*" origin ${index})
    set(link ${origin}${link})
  elseif(NOT link MATCHES "^[a-z]+://")
    set(link ${index}/xgrammar/${link})
  endif()
  download_or_fail("it" ${link} ${archive} ${options} TIMEOUT 120)
endfunction()

function(is_pinned_archive result archive)
  set(hash "")
  if(EXISTS ${archive})
    file(SHA256 ${archive} hash)
  endif()
  string(COMPARE EQUAL "${hash}" ${xgrammar_sha256} equal)
  set(${result} ${equal} PARENT_SCOPE)
endfunction()

function(patch_xgrammar file old new)
  file(READ ${xgrammar_root}/cpp/${file} text)
  string(FIND "${text}" "${old}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "XGrammar's ${file} lacks the line to patch: ${old}")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  file(WRITE ${xgrammar_root}/cpp/${file} "${text}")
endfunction()

# XGrammar has no limits of its own on time or memory. This reports a step that takes `bytes` of memory to
# src/text/grammar/xgrammar/work_guard.cpp, which may throw.
function(meter_xgrammar file statement bytes)
  patch_xgrammar(${file} "${statement}" "SpendWork(${bytes}); ${statement}")
endfunction()

# Faults of the pinned version. tests/text/grammar has a case for each that shows in a reply.
function(mend_xgrammar)
  # A string with a length limit could hold raw control characters, which JSON forbids.
  patch_xgrammar(json_schema_converter.cc [[{'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}]] [[{'\\', '\\'}, {0, 0x1f}}]])
  # So could a string whose pattern takes this fallback, and bare quotes too. A warning refuses the schema.
  patch_xgrammar(json_schema_converter.cc "return AddSubGrammar(Grammar::FromEBNF(RegexToEBNF(regex)));" [[
    if (json_string) XGRAMMAR_LOG(WARNING) << "the pattern " << regex << " is too large, or needs JSON escapes";
    return AddSubGrammar(Grammar::FromEBNF(RegexToEBNF(regex)));]])
  # As rules, a format such as "email" costs a pass over the vocabulary for each token. As an automaton it does not.
  patch_xgrammar(json_schema_converter.cc [[ByteString("\""), RegexExpression(*regex, false, true)]]
    [[ByteString("\""), RegexExpression(*regex, true)]])
  # A long repetition in a regex adds rules, after which this reference dangles.
  patch_xgrammar(grammar_functor.cc "const auto& rule = grammar->GetRule(rule_id);\n  return BuildExpressionFSM("
    "const auto rule = grammar->GetRule(rule_id);\n  return BuildExpressionFSM(")
  # A state with a counted edge must have no other, so it may not be merged: "a|b{0,200}" would match "ba".
  patch_xgrammar(fsm.cc "IsExcludeToken()) {\n        has_exclude_token[i] = true;"
    "IsExcludeToken() || edge.IsRepeatRef()) {\n        has_exclude_token[i] = true;")
  patch_xgrammar(fsm.cc "auto edges_to_i = incoming_edges[i];"
    "auto edges_to_i = incoming_edges[i]; if (edges_to_i[0].min == FSMEdge::EdgeType::kEpsilon) continue;")
  # Nor may a state be merged twice in one round: "b{1,2}|a|b" would match "ab".
  patch_xgrammar(fsm.cc "int outgoing_count =" "if (union_find_set.Count(i)) continue; int outgoing_count =")
  # "?" and "{n,}" jump to an end state, which may have edges of its own: "(ab*)?" would match "b", and
  # "(ab?){2,}" would match "aabb".
  patch_xgrammar(fsm.cc "if (!ends_.empty()) {\n    fsm.AddEpsilonEdge(start_, ends_.front());\n  }
  return FSMWithStartEnd(fsm, start_, ends_);" [[
    FSMWithStartEnd result(fsm, fsm.AddState(), ends_);
    result.GetFsm().AddEpsilonEdge(result.GetStart(), start_);
    result.AddEndState(result.GetStart());
    return result;]])
  patch_xgrammar(fsm_builder.cc "{result, child});\n    for (int end" "{result, child.Plus()});\n    for (int end")
  patch_xgrammar(fsm_builder.cc "result.GetFsm().AddEpsilonEdge(end, end_state_of_lower_bound_fsm);" "")
  # A matcher kept a byte for every state of the grammar once for each rule: 90 MB for an object of 1,024 strings.
  # No two rules share a state, so one table serves them all.
  foreach(file earley_parser.h earley_parser.cc)
    patch_xgrammar(${file} "fsm_state_flags_cache_[rule_id]" "fsm_state_flags_cache_[0]")
  endforeach()
  # Two sources of one batch define this name.
  patch_xgrammar(converter_ext/minimax_m3.cc kStringCacheKey kMiniMaxStringCacheKey)
endfunction()

function(unpack_xgrammar archive)
  file(REMOVE_RECURSE ${xgrammar_root})
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_BINARY_DIR} TOUCH
    PATTERNS ${xgrammar_name}/cpp ${xgrammar_name}/include ${xgrammar_name}/3rdparty/picojson
      ${xgrammar_name}/LICENSE ${xgrammar_name}/NOTICE)

  patch_xgrammar(support/logging.h "namespace xgrammar {" "namespace xgrammar { void SpendWork(size_t bytes); void KeepBytes(size_t bytes);")
  meter_xgrammar(grammar_builder.cc "grammar_->grammar_expr_indptr_.push_back(" "12 + 4 * grammar_expr.data_len")
  meter_xgrammar(grammar_builder.cc "grammar_->rules_.push_back(rule);" "2 * (sizeof(rule) + rule.name.size())")
  meter_xgrammar(json_schema_converter.cc "if (IsNumericValue(lhs) || IsNumericValue(rhs)) {" 0)
  meter_xgrammar(fsm.cc "edges_.emplace_back();" "sizeof(edges_[0])")
  meter_xgrammar(fsm.cc "edges_[from].push_back({min, max, to});" "sizeof(FSMEdge)")
  meter_xgrammar(earley_parser.h "return tmp_states_visited_in_queue_.IsVisited(state);" 0)
  meter_xgrammar(earley_parser.cc "tmp_states_visited_in_queue_.Clear();" 0)
  meter_xgrammar(grammar_compiler.cc "if (max_threads_ > 1) {\n      std::lock_guard<std::mutex> lock(adaptive"
    "MemorySize(cur_adaptive_token_mask_cache)")
  # These report what a matcher keeps until its reply ends.
  patch_xgrammar(earley_parser.cc "flags_cache.resize(" "KeepBytes(fsm.NumStates()), flags_cache.resize(")
  patch_xgrammar(earley_parser.cc "scanable_state_history_.PushBack("
    "KeepBytes(sizeof(ParserState) * tmp_states_to_be_added_.size()), scanable_state_history_.PushBack(")
  patch_xgrammar(earley_parser.cc "rule_id_to_completable_states_.PushBackInLatestRow("
    "KeepBytes(4 + sizeof(ParserState)), rule_id_to_completable_states_.PushBackInLatestRow(")
  # Its cache of whole grammars keeps every failure for ever. Its cache of single rules stays on.
  patch_xgrammar(grammar_compiler.cc "cache_enabled_(cache_enabled &&" "cache_enabled_(false &&")
  mend_xgrammar()
endfunction()

# Compiles several sources as one, which parses their headers once. Unlike CMake's own unity builds this names
# them by relative paths, so that ccache serves every build folder.
function(add_xgrammar_batch name optimization)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"cpp/\\1.cc\"\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${xgrammar_root}/${name}.cc CONTENT "${text}")
  target_sources(xgrammar PRIVATE ${xgrammar_root}/${name}.cc)
  set_source_files_properties(${xgrammar_root}/${name}.cc PROPERTIES COMPILE_OPTIONS ${optimization})
endfunction()

# Gives `module` the sources that use XGrammar, or the one that does without.
function(moesaic_use_xgrammar module)
  if(TARGET xgrammar)
    file(GLOB sources CONFIGURE_DEPENDS src/text/grammar/xgrammar/*.cpp)
    target_link_libraries(${module} PRIVATE xgrammar)
  else()
    set(sources src/text/grammar/absent/grammar_compiler.cpp)
  endif()
  target_sources(${module} PRIVATE ${sources})
endfunction()

if(NOT MOESAIC_XGRAMMAR)
  return()
endif()

file(SHA256 ${CMAKE_CURRENT_LIST_FILE} recipe)
if(NOT EXISTS ${xgrammar_root}/unpacked-${recipe})
  set(archive "${MOESAIC_XGRAMMAR_ARCHIVE}")
  if(NOT archive)
    set(archive ${xgrammar_root}.tar.gz)
  endif()
  is_pinned_archive(pinned ${archive})
  if(NOT pinned AND MOESAIC_XGRAMMAR_ARCHIVE)
    fail_without_xgrammar("${archive} is missing, or its SHA-256 is not ${xgrammar_sha256}")
  elseif(NOT pinned)
    download_xgrammar(${archive})
    is_pinned_archive(pinned ${archive})
  endif()
  if(NOT pinned)
    file(REMOVE ${archive})
    fail_without_xgrammar("the SHA-256 of the download is not ${xgrammar_sha256}")
  endif()
  unpack_xgrammar(${archive})
  file(TOUCH ${xgrammar_root}/unpacked-${recipe})
endif()

add_library(xgrammar STATIC EXCLUDE_FROM_ALL)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_root}/include PRIVATE ${xgrammar_root}/3rdparty/picojson)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0)
target_compile_options(xgrammar PRIVATE -w -g0 -fno-sanitize=undefined)
if(MOESAIC_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # With red zones its deepest recursion passes 64 MiB, through which ASan cannot follow an exception.
  target_compile_options(xgrammar PRIVATE --param=asan-stack=0)
endif()

# Only the code that walks the vocabulary is worth optimizing.
add_xgrammar_batch(matching -O1 earley_parser grammar_compiler grammar_matcher compiled_grammar tokenizer_info fsm)
add_xgrammar_batch(building -O0 grammar grammar_builder grammar_functor grammar_parser grammar_printer fsm_builder
  regex_converter suffix_automata support/recursion_guard structural_tag lark_converter)
add_xgrammar_batch(schemas -O0 testing json_schema_converter converter_ext/cohere converter_ext/deepseek
  converter_ext/gemma converter_ext/glm converter_ext/kimi_k3 converter_ext/minimax converter_ext/minimax_m3
  converter_ext/qwen)
