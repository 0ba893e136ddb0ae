# Compiles the CUDA back end's sources for the host, over tests/backend/cuda/emulator. As objects, they take the
# library's place in any program that links them.
if(MOESAIC_TESTS AND NOT MOESAIC_SANITIZE)
  find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS context)
  file(GLOB emulated_sources CONFIGURE_DEPENDS tests/backend/cuda/emulator/*.cpp
    tests/backend/cuda/emulator/hopper/*.cpp)
  # The stand-in for NCCL calls into them.
  set_source_files_properties(${emulated_sources} PROPERTIES COMPILE_OPTIONS -fvisibility=default)
  foreach(kernel IN LISTS cuda_kernel_sources)
    cmake_path(GET kernel FILENAME name)
    file(CONFIGURE OUTPUT emulated/${name}.cpp CONTENT "#include \"${kernel}\"\n")
    list(APPEND emulated_sources ${PROJECT_BINARY_DIR}/emulated/${name}.cpp)
  endforeach()
  set_source_files_properties(${emulated_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(emulated_cuda OBJECT EXCLUDE_FROM_ALL ${cuda_host_sources} ${emulated_sources})
  target_include_directories(emulated_cuda PRIVATE tests/backend/cuda/emulator)
  # g++ 12 merges the identical members of two template instances, and then warns that their arrays differ in size.
  target_compile_options(emulated_cuda PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas -Wno-array-bounds)
  target_link_libraries(emulated_cuda PUBLIC moesaic_comm Boost::context ${CMAKE_DL_LIBS} emulated_nccl)

  # The programs start with this libnccl.so.2, whatever LD_LIBRARY_PATH says, so it is what they find when they load one.
  add_library(emulated_nccl SHARED EXCLUDE_FROM_ALL tests/backend/cuda/emulator/nccl/nccl.cpp)
  target_include_directories(emulated_nccl PRIVATE src tests/backend/cuda/emulator)
  target_link_options(emulated_nccl INTERFACE LINKER:--no-as-needed,--disable-new-dtags)
  set_target_properties(emulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY emulated
    CXX_VISIBILITY_PRESET default)

  file(GLOB cuda_test_sources CONFIGURE_DEPENDS tests/backend/cuda/*.cpp)
  add_executable(emulated_cuda_test EXCLUDE_FROM_ALL ${cuda_test_sources})
  target_include_directories(emulated_cuda_test PRIVATE tests/backend/cuda/emulator)
  target_link_libraries(emulated_cuda_test PRIVATE emulated_cuda backend_suite moesaic_backend_cpu)
  add_executable(emulated_engine_test EXCLUDE_FROM_ALL tests/engine/emulated/step_cost_test.cpp)
  target_include_directories(emulated_engine_test PRIVATE tests/backend/cuda/emulator)
  target_link_libraries(emulated_engine_test PRIVATE emulated_cuda moesaic_engine moesaic_test_support)
  add_executable(emulated_moesaic EXCLUDE_FROM_ALL src/main.cpp)
  target_link_libraries(emulated_moesaic PRIVATE emulated_cuda moesaic_cli)
  set_target_properties(emulated_cuda_test emulated_engine_test emulated_moesaic PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endif()
