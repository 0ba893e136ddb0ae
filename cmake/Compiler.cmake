set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The modules also go into a shared library, which exports only what include/moesaic marks.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_link_options(LINKER:--build-id)  # Nodes compare their builds by this id.

# A module's sources are compiled in batches, which parses their headers once and makes a cold build three times as
# quick. So two files of one module cannot give a private name two meanings.
option(CMAKE_UNITY_BUILD "Compile several sources as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 15)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# -ffp-contract=off: a multiply-add is fused only where the source says so, which the same-bits promise needs.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>")
# A batch is a file that includes sources, whose private types g++ then takes for a header's.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# clang finds a deprecated call inside libstdc++ 12's stable_sort.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-deprecated-declarations>)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # char is signed as on x86-64, so that text is handled alike. The ABI notes concern g++ before version 10.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsigned-char;-Wno-psabi>")
endif()
if(MOESAIC_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(MOESAIC_SANITIZE)
  add_compile_options(-fsanitize=${MOESAIC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${MOESAIC_SANITIZE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)  # Asio uses fences
endif()
