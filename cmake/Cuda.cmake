# Turns SOLGEMM_CUDA and SOLGEMM_GPU_ARCHS into SOLGEMM_WITH_{CUDA,HOPPER,BLACKWELL} and into
# SOLGEMM_{PORTABLE,EXPERTS,HOPPER,BLACKWELL}_GENCODE, the nvcc flags of each family of kernels.
set(SOLGEMM_WITH_CUDA OFF)
set(SOLGEMM_WITH_HOPPER OFF)
set(SOLGEMM_WITH_BLACKWELL OFF)

if(NOT SOLGEMM_CUDA)
  return()
endif()
set(SOLGEMM_WITH_CUDA ON)

include(${CMAKE_CURRENT_LIST_DIR}/Toolkit.cmake)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # which taught CMake that nvcc has C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY None) # targets link CUDA::cudart_static by name

set(SOLGEMM_PORTABLE_GENCODE -gencode=arch=compute_80,code=sm_80
                             -gencode=arch=compute_80,code=compute_80)
# These kernels overlap one another from 9.0 on, so no such GPU may get the code for 8.0.
set(SOLGEMM_EXPERTS_GENCODE ${SOLGEMM_PORTABLE_GENCODE} -gencode=arch=compute_90,code=compute_90)
set(SOLGEMM_HOPPER_GENCODE "")
set(SOLGEMM_BLACKWELL_GENCODE "")
foreach(arch IN LISTS SOLGEMM_GPU_ARCHS)
  if(NOT arch MATCHES "^([0-9]+)a?$" OR CMAKE_MATCH_1 LESS 80)
    message(FATAL_ERROR "SOLGEMM_GPU_ARCHS: '${arch}' is not an architecture such as 80 or 90a")
  endif()
  list(APPEND SOLGEMM_PORTABLE_GENCODE -gencode=arch=compute_80,code=sm_${CMAKE_MATCH_1})
  if(CMAKE_MATCH_1 LESS 90)
    list(APPEND SOLGEMM_EXPERTS_GENCODE -gencode=arch=compute_80,code=sm_${CMAKE_MATCH_1})
  else()
    list(APPEND SOLGEMM_EXPERTS_GENCODE -gencode=arch=compute_90,code=sm_${CMAKE_MATCH_1})
  endif()
  if(arch STREQUAL "90a")
    set(SOLGEMM_WITH_HOPPER ON)
    list(APPEND SOLGEMM_HOPPER_GENCODE -gencode=arch=compute_${arch},code=sm_${arch})
  elseif(arch MATCHES "^10[03]a$")
    set(SOLGEMM_WITH_BLACKWELL ON)
    list(APPEND SOLGEMM_BLACKWELL_GENCODE -gencode=arch=compute_${arch},code=sm_${arch})
  endif()
endforeach()
list(REMOVE_DUPLICATES SOLGEMM_PORTABLE_GENCODE)
list(REMOVE_DUPLICATES SOLGEMM_EXPERTS_GENCODE)
