# cuBLAS and CUPTI are loaded at run time, so only their headers are needed here.
set(cupti_root ${CUDAToolkit_BIN_DIR}/../extras/CUPTI)
find_path(SOLGEMM_CUPTI_INCLUDE_DIR cupti_activity.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
                                                           ${cupti_root}/include)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
set_source_files_properties(activation.cu fill.cu reference.cu
                            PROPERTIES COMPILE_OPTIONS "${SOLGEMM_PORTABLE_GENCODE}")
set_source_files_properties(
  floor.cu PROPERTIES COMPILE_OPTIONS
                      "-gencode=arch=compute_90,code=sm_90;-gencode=arch=compute_90,code=compute_90")

# The timing protocols over a list of callables: see timing.h.
add_library(solgemm_timing STATIC cold_timer.cpp fill.cu floor.cu graph_timer.cpp
                                  resources.cpp shared_library.cpp timing.cpp)
if(SOLGEMM_CUPTI_INCLUDE_DIR)
  target_sources(solgemm_timing PRIVATE activity_trace.cpp)
  target_include_directories(solgemm_timing SYSTEM PRIVATE ${SOLGEMM_CUPTI_INCLUDE_DIR})
else()
  message(STATUS "solgemm: no CUPTI headers, so the tool will time with events")
  target_sources(solgemm_timing PRIVATE no_activity_trace.cpp)
endif()
target_compile_definitions(
  solgemm_timing PRIVATE SOLGEMM_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
                         SOLGEMM_CUPTI_LIBRARY_DIR="${cupti_root}/lib64")
target_link_libraries(solgemm_timing PUBLIC solgemm_cases ${CMAKE_DL_LIBS})

add_library(solgemm_gpu_runner STATIC activation.cu card.cpp cublas.cpp gpu_runner.cpp reference.cu)
target_link_libraries(solgemm_gpu_runner PUBLIC solgemm_timing)
