find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(
  solgemm_build_info
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${build_info} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/report/build_info.cmake
  BYPRODUCTS ${build_info})

# The table of problems is JSON so that tools/ reads it too. The tool holds it as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cases/official_problems.json)
file(READ cases/official_problems.json official_problems)
file(CONFIGURE OUTPUT official_problems.inc @ONLY CONTENT [[R"json(@official_problems@)json"]])

# All of the tool but its command line, so that tests can link it.
add_library(
  solgemm_commands STATIC
  ${build_info}
  cases/case.cpp
  cases/host_operands.cpp
  cases/official.cpp
  cases/operands.cpp
  cases/problem_files.cpp
  cases/reference_source.cpp
  cases/selection.cpp
  check/accuracy.cpp
  check/cpu_check.cpp
  check/cpu_reference.cpp
  commands.cpp
  cpu_runner.cpp
  interruption.cpp
  report/console.cpp
  report/output_file.cpp
  report/record.cpp
  report/report.cpp
  report/run_log.cpp
  report/score.cpp
  report/summary.cpp
  timing/cpu_bench.cpp
  timing/statistics.cpp)
add_dependencies(solgemm_commands solgemm_build_info)
target_include_directories(solgemm_commands PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(solgemm_commands PUBLIC solgemm_common fmt::fmt-header-only
                      PRIVATE nlohmann_json::nlohmann_json)

if(SOLGEMM_WITH_CUDA)
  set(kernels check/gpu_reference.cu gpu/fill.cu peers/activation.cu)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${SOLGEMM_PORTABLE_GENCODE}")
  set_source_files_properties(
    peers/floor.cu
    PROPERTIES COMPILE_OPTIONS
               "-gencode=arch=compute_90,code=sm_90;-gencode=arch=compute_90,code=compute_90")
  target_sources(
    solgemm_commands
    PRIVATE ${kernels}
            cases/device_operands.cpp
            check/gpu_checker.cpp
            gpu/card.cpp
            gpu/our_calls.cpp
            gpu/resources.cpp
            gpu/shared_library.cpp
            gpu_runner.cpp
            peers/cublas.cpp
            peers/floor.cu
            peers/peers.cpp
            timing/cold_timer.cpp
            timing/gpu_bench.cpp
            timing/graph_timer.cpp
            timing/timer.cpp)

  # cuBLAS and CUPTI are loaded at run time, so only their headers are needed here.
  set(cupti_root ${CUDAToolkit_BIN_DIR}/../extras/CUPTI)
  find_path(SOLGEMM_CUPTI_INCLUDE_DIR cupti_activity.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
                                                             ${cupti_root}/include)
  if(SOLGEMM_CUPTI_INCLUDE_DIR)
    target_sources(solgemm_commands PRIVATE timing/activity_trace.cpp)
    target_include_directories(solgemm_commands SYSTEM PRIVATE ${SOLGEMM_CUPTI_INCLUDE_DIR})
  else()
    message(STATUS "solgemm: no CUPTI headers, so the tool will time with events")
    target_sources(solgemm_commands PRIVATE timing/no_activity_trace.cpp)
  endif()
  target_compile_definitions(
    solgemm_commands PRIVATE SOLGEMM_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
                             SOLGEMM_CUPTI_LIBRARY_DIR="${cupti_root}/lib64")
  target_link_libraries(solgemm_commands PRIVATE ${CMAKE_DL_LIBS})
endif()

add_executable(solgemm_cli main.cpp)
target_link_libraries(solgemm_cli PRIVATE solgemm_commands CLI11::CLI11)
set_target_properties(solgemm_cli PROPERTIES OUTPUT_NAME solgemm
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Nothing in these is timed, and optimising their templates would take most of the build.
set_source_files_properties(main.cpp cases/official.cpp cases/problem_files.cpp report/record.cpp
                            report/report.cpp PROPERTIES COMPILE_OPTIONS -O0)
if(SOLGEMM_INSTALL)
  install(TARGETS solgemm_cli)
endif()

if(SOLGEMM_BUILD_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/planner planner)
endif()
