# Builds XGrammar from its source distribution on PyPI as the static library `xgrammar`, or stops if that
# cannot be had. With MOESAIC_XGRAMMAR=OFF there is no such target, and the program refuses structured output.
# XGrammar's own build is not used: it forces link-time optimization, -Werror and Python bindings.
# Each patch in third_party/xgrammar/patches opens with its reason and the name of its test.
include(${CMAKE_CURRENT_LIST_DIR}/PyPi.cmake)
set(MOESAIC_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "XGrammar's source distribution, if it is not to be downloaded")
option(MOESAIC_XGRAMMAR "Build structured output" ON)

set(xgrammar_name xgrammar-0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_root ${CMAKE_BINARY_DIR}/${xgrammar_name})

function(unpack_xgrammar archive)
  file(REMOVE_RECURSE ${xgrammar_root})
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_BINARY_DIR} TOUCH
    PATTERNS ${xgrammar_name}/cpp ${xgrammar_name}/include ${xgrammar_name}/3rdparty/picojson
      ${xgrammar_name}/LICENSE ${xgrammar_name}/NOTICE)
  find_program(PATCH_PROGRAM patch REQUIRED)
  foreach(patch IN LISTS xgrammar_patches)
    execute_process(COMMAND ${PATCH_PROGRAM} --batch --forward --silent -F 0 -p 1 -i ${patch}
      WORKING_DIRECTORY ${xgrammar_root} RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "${patch} does not apply to ${xgrammar_name}")
    endif()
  endforeach()
endfunction()

# Compiles several sources as one, which parses their headers once. Unlike CMake's own unity builds this names
# them by relative paths, so that ccache serves every build folder.
function(add_xgrammar_batch name)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"cpp/\\1.cc\"\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${xgrammar_root}/${name}.cc CONTENT "${text}")
  target_sources(xgrammar PRIVATE ${xgrammar_root}/${name}.cc)
  set_source_files_properties(${xgrammar_root}/${name}.cc PROPERTIES COMPILE_OPTIONS -O2)
endfunction()

# Gives `module` the sources that use XGrammar, or the one that does without.
function(moesaic_use_xgrammar module)
  if(TARGET xgrammar)
    file(GLOB sources CONFIGURE_DEPENDS src/text/grammar/xgrammar/*.cpp)
    target_link_libraries(${module} PRIVATE xgrammar)
    if(TARGET text_grammar_test)
      target_link_libraries(text_grammar_test PRIVATE xgrammar)
    endif()
  else()
    set(sources src/text/grammar/absent/grammar_compiler.cpp)
  endif()
  target_sources(${module} PRIVATE ${sources})
endfunction()

if(NOT MOESAIC_XGRAMMAR)
  return()
endif()

# The sources are unpacked again whenever this file or a patch changes.
file(GLOB xgrammar_patches CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/../third_party/xgrammar/patches/*.patch)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${xgrammar_patches})
set(recipe "")
foreach(ingredient IN LISTS CMAKE_CURRENT_LIST_FILE xgrammar_patches)
  file(SHA256 ${ingredient} hash)
  string(SHA256 recipe "${recipe}${hash}")
endforeach()
if(NOT EXISTS ${xgrammar_root}/unpacked-${recipe})
  pypi_fetch(archive PROJECT xgrammar FILE ${xgrammar_name}.tar.gz SHA256 ${xgrammar_sha256}
    OPTION MOESAIC_XGRAMMAR FOR "structured output")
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

add_xgrammar_batch(matching earley_parser grammar_compiler grammar_matcher compiled_grammar tokenizer_info testing)
add_xgrammar_batch(building grammar_builder grammar_functor fsm fsm_builder suffix_automata support/recursion_guard)
add_xgrammar_batch(notations grammar grammar_parser grammar_printer regex_converter structural_tag lark_converter
  no_json_schema_converter)
