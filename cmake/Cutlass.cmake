# Unpacks CUTLASS's headers from NVIDIA's wheel on PyPI, or stops if that cannot be had. With MOESAIC_CUTLASS=OFF,
# Hopper GPUs run the portable kernels like any other.
include(${CMAKE_CURRENT_LIST_DIR}/PyPi.cmake)
set(MOESAIC_CUTLASS_ARCHIVE "" CACHE FILEPATH "CUTLASS's wheel, if it is not to be downloaded")
option(MOESAIC_CUTLASS "Build the kernels for Hopper GPUs" ON)

set(cutlass_name nvidia_cutlass-4.2.0.0)
set(cutlass_sha256 f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6)
set(cutlass_root ${CMAKE_BINARY_DIR}/${cutlass_name})

# Links `module` with the library moesaic_cutlass, which takes its compiler options, or gives it the source that
# does without.
function(moesaic_use_cutlass module)
  if(NOT MOESAIC_CUTLASS)
    target_sources(${module} PRIVATE src/backend/cuda/hopper/absent/int8_gemm.cpp)
    return()
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.3)
    message(FATAL_ERROR "The kernels for Hopper GPUs need nvcc 12.3 or later, but this is ${CMAKE_CUDA_COMPILER_VERSION}. "
      "Build without them with -DMOESAIC_CUTLASS=OFF. `make` takes that in CMAKE_ARGS.")
  endif()

  add_library(moesaic_cutlass STATIC src/backend/cuda/hopper/int8_gemm.cu)
  target_include_directories(moesaic_cutlass SYSTEM PRIVATE ${cutlass_root}/include)
  target_link_libraries(moesaic_cutlass PRIVATE moesaic_program CUDA::cudart_static)
  # Only sm_90a has wgmma, and its code runs on no other GPU. ptxas would serialize wgmma around an assertion.
  set_target_properties(moesaic_cutlass PROPERTIES CUDA_ARCHITECTURES OFF)
  get_target_property(options ${module} COMPILE_OPTIONS)
  target_compile_options(moesaic_cutlass PRIVATE ${options} -gencode=arch=compute_90a,code=sm_90a
    -Xptxas=--warn-on-spills -DNDEBUG)
  target_link_libraries(${module} PRIVATE moesaic_cutlass)
  if(TARGET backend_cuda_test)
    target_compile_definitions(backend_cuda_test PRIVATE MOESAIC_CUTLASS)
  endif()
endfunction()

if(MOESAIC_CUTLASS AND NOT EXISTS ${cutlass_root}/LICENSE)
  pypi_fetch(wheel PROJECT nvidia-cutlass FILE ${cutlass_name}-py3-none-any.whl SHA256 ${cutlass_sha256}
    OPTION MOESAIC_CUTLASS FOR "the kernels for Hopper GPUs")
  set(headers cutlass_library/source/include)
  set(license ${cutlass_name}.dist-info/licenses/LICENSE.txt)
  file(REMOVE_RECURSE ${cutlass_root})
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${cutlass_root} TOUCH PATTERNS ${headers} ${license})
  file(RENAME ${cutlass_root}/${headers} ${cutlass_root}/include)
  # The licence comes last, and so shows that the rest is complete.
  file(RENAME ${cutlass_root}/${license} ${cutlass_root}/LICENSE)
endif()
