# Finds CUDA 13: the toolkit that the user names, else the machine's, else NVIDIA's packages on PyPI.
include(${CMAKE_CURRENT_LIST_DIR}/Fetch.cmake)

function(solgemm_require_nvcc_13 is_valid nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE text ERROR_QUIET)
  if(NOT text MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
    set(${is_valid} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(CMAKE_CUDA_COMPILER)
  set(named_nvcc ${CMAKE_CUDA_COMPILER})
elseif(CUDAToolkit_ROOT)
  set(named_nvcc ${CUDAToolkit_ROOT}/bin/nvcc)
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(named_nvcc $ENV{CUDACXX})
elseif(NOT "$ENV{CUDAToolkit_ROOT}" STREQUAL "")
  set(named_nvcc $ENV{CUDAToolkit_ROOT}/bin/nvcc)
else()
  set(named_nvcc "")
endif()

if(named_nvcc)
  find_program(solgemm_nvcc ${named_nvcc} VALIDATOR solgemm_require_nvcc_13 NO_CACHE)
  if(NOT solgemm_nvcc)
    message(FATAL_ERROR "solgemm: ${named_nvcc} was named, and is no nvcc 13 or later. "
                        "Name another toolkit, or none, to have one fetched.")
  endif()
else()
  # Images set these variables for their own, often older, toolkit, so they are only hints.
  find_program(
    solgemm_nvcc nvcc
    HINTS ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda
    PATH_SUFFIXES bin
    VALIDATOR solgemm_require_nvcc_13 NO_CACHE)
endif()
if(NOT solgemm_nvcc)
  set(what cuda)
  if(SOLGEMM_BUILD_CLI)
    set(what cuda-for-the-tool)
  endif()
  solgemm_fetch(root ${what} "Name a CUDA 13 toolkit with CUDAToolkit_ROOT, or build for the CPU \
alone with SOLGEMM_CUDA=OFF.")
  set(solgemm_nvcc ${root}/bin/nvcc)
endif()

# The language comes first, so that the libraries are this compiler's own.
set(CMAKE_CUDA_COMPILER ${solgemm_nvcc})
set(CMAKE_CUDA_ARCHITECTURES OFF) # each source has its own -gencode flags
enable_language(CUDA)
find_package(CUDAToolkit 13 REQUIRED)
set(SOLGEMM_CUDA_BIN_DIR ${CUDAToolkit_BIN_DIR} CACHE INTERNAL "For the linter")
