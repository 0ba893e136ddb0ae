# Compiles the CPU kernels over src/backend/cpu/vectors/<name>.h, in the namespace moesaic::cpu::<name>, and adds
# them to `target`. The remaining arguments are compiler flags.
function(moesaic_instruction_set target name)
  file(GLOB sources CONFIGURE_DEPENDS src/backend/cpu/kernels/*.cpp)
  add_library(kernels_${name} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(kernels_${name} PRIVATE src)
  target_compile_definitions(kernels_${name} PRIVATE
    MOESAIC_ISA=${name} MOESAIC_VECTOR_HEADER="backend/cpu/vectors/${name}.h")
  # Optimized in every build type, since the kernels count on inlining; but only lightly under a sanitizer, where
  # the unrolled tiles would take minutes to compile.
  set(optimization -O2)
  if(MOESAIC_SANITIZE)
    set(optimization -Og)
  endif()
  target_compile_options(kernels_${name} PRIVATE ${optimization} -fno-math-errno -fno-exceptions -Wno-psabi ${ARGN})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:kernels_${name}>)

  if(MOESAIC_TESTS AND NOT MOESAIC_SANITIZE)
    add_test(NAME kernels_${name}_stay_in_their_namespace
      COMMAND ${PROJECT_SOURCE_DIR}/scripts/check_kernel_symbols.sh ${name} $<TARGET_OBJECTS:kernels_${name}>
      COMMAND_EXPAND_LISTS)
  endif()
endfunction()

moesaic_instruction_set(moesaic_backend_cpu portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  moesaic_instruction_set(moesaic_backend_cpu avx2 -mavx2 -mfma -mf16c)
  moesaic_instruction_set(moesaic_backend_cpu avx512_vnni
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
endif()
if(TARGET backend_cpu_test)
  moesaic_instruction_set(backend_cpu_test avx512_vnni_model -Og)  # quickest to compile
endif()
